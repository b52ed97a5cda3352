// Boxes, menus and the like. Each is named for those who cannot see it.

function named(node, name) {
  node.setAttribute("aria-label", name);
  return node;
}

function box(tag, name, value, onInput, options = {}) {
  const { list, ...rest } = options;
  const node = named(Object.assign(el(tag, "wb-box"), { value: value ?? "", spellcheck: false, ...rest }), name);
  if (tag === "textarea" && !rest.rows) node.rows = 1;
  if (list) node.setAttribute("list", list);
  node.addEventListener("input", () => onInput(node.value));
  return node;
}

const line = (...given) => box("input", ...given);
const text = (...given) => box("textarea", ...given);
const code = (name, value, onInput, options) => text(name, value, onInput, { className: "wb-box wb-mono", rows: 3, ...options });

// `options` are values, or pairs of a value and its words.
function choice(name, options, value, onChange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const node = named(el("select", "wb-box", ...pairs.map(([each, words]) => new Option(words, each))), name);
  node.value = value ?? "";
  node.addEventListener("change", () => onChange(node.value));
  return node;
}

function tick(words, isOn, onChange) {
  const node = Object.assign(el("input"), { type: "checkbox", checked: Boolean(isOn) });
  node.addEventListener("change", () => onChange(node.checked));
  return el("label", "wb-tick", node, words);
}

function field(title, ...parts) {
  return el("div", "wb-field", el("span", "wb-aside", title), ...parts);
}

const row = (...parts) => el("div", "wb-line", ...parts);
const link = (words, act) => button(words, act, "wb-link");
const cross = (name, act) => Object.assign(named(button("×", act, "wb-cross"), name), { title: name });

// `items` is asked for them each time that the menu opens.
function menu(title, items) {
  const list = el("div", "wb-card wb-menu-list");
  const setOpen = (isOpen) => {
    list.hidden = !isOpen;
    opener.setAttribute("aria-expanded", isOpen);
    if (isOpen) list.replaceChildren(...items());
  };
  const opener = named(button(`${title} ▾`, () => setOpen(list.hidden)), title);
  const node = el("div", "wb-menu", opener, list);
  list.addEventListener("click", () => (opener.focus(), setOpen(false)));
  node.addEventListener("keydown", ({ key }) => key === "Escape" && (opener.focus(), setOpen(false)));
  for (const kind of ["click", "focusin"]) document.addEventListener(kind, ({ target }) => node.contains(target) || setOpen(false));
  setOpen(false);
  return node;
}

function chooseFiles(options, onChosen) {
  const input = Object.assign(el("input"), { type: "file", ...options });
  input.addEventListener("change", () => input.files.length && onChosen([...input.files]));
  input.click();
}

const nameOf = (node) => node.getAttribute("aria-label") ?? node.textContent;

function focusOn(parent, name) {
  const node = [...parent.querySelectorAll("input, textarea, select, button")].find((each) => nameOf(each) === name);
  node?.focus();
  return node;
}

// The keyboard keeps its place, though the element that had it may be a new one.
function redraw(parent, children) {
  const active = parent.contains(document.activeElement) ? document.activeElement : null;
  setChildren(parent, children.filter(Boolean));
  if (active?.isConnected) active.focus({ preventScroll: true });
  else if (active && !focusOn(parent, nameOf(active))) parent.querySelector("input, textarea, select, button")?.focus();
}
