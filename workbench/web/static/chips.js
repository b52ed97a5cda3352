// Each setting that is not at its default, in a few words.

const CHIP_CHARACTERS = 44;
const WORDS = { force: "forced reply", prefix: "forced start", endpoint: "server", trained_on: "training rows", expect: "expects", messages: "conversation", reported: "what was reported" };

function valueInWords(name, value, box) {
  if (isWritten(value)) return ["trained_on", "reported"].includes(name) ? "" : value.written.replace(`${name}:`, "");
  if (box === "expect") return Object.entries(value).filter(([key, each]) => each && key !== "schema").map(([key, each]) => (each === true ? key : `${key} ${each}`)).join(", ");
  if (box === "tools") return value.map((tool) => tool.name).join(", ");
  if (box === "turns") return counted(value.length, "turn");
  if (box === "pairs") return value.map((pair) => pair.join(" ")).join(", ");
  if (box === "list") return value.map((each) => (name === "adapter" ? each : JSON.stringify(each))).join(", ");
  return value === "" ? "empty" : String(value).replace(name === "endpoint" ? /^https?:\/\// : /^$/, "");
}

function settingInWords(app, name, value) {
  if (value === null) return name === "adapter" ? "adapter off" : name === "endpoint" ? "local" : `default ${name}`;
  if (name === "max_new_tokens") return `${value} tokens`;
  const words = valueInWords(name, value, app.given.controls[name]?.box).trim().replace(/\s+/g, " ");
  // The end of a path or an address says most.
  const cut = ["model", "adapter", "tokenizer"].includes(name) ? `…${words.slice(-CHIP_CHARACTERS)}` : `${words.slice(0, CHIP_CHARACTERS)}…`;
  return `${WORDS[name] ?? name} ${words.length > CHIP_CHARACTERS ? cut : words}`.trim();
}

// `owner` is the shared settings or a lane. Those in `elsewhere` are in view already.
function chips(app, owner, elsewhere) {
  const where = owner === app.form.shared ? "" : ` from ${owner.name}`;
  return Object.keys(owner)
    .filter((name) => !elsewhere.includes(name))
    .map((name) => {
      const edit = button(settingInWords(app, name, owner[name]), () => app.settings.open(owner, name), "");
      const chip = el("span", "wb-chip", edit, cross(`Remove ${name}${where}`, () => app.form.set(owner, name, undefined)));
      chip.dataset.setting = name;
      return chip;
    });
}
