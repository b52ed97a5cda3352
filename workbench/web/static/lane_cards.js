// A lane is one card: what it changes on top, and its reply below once there is one.

const NEW_LANES = {
  "another system prompt": ({ form }) => [`lane ${form.lanes.length + 1}`, { system: undefined }, "System prompt"],
  "the adapter off": ({ form }) => form.inEffect(form.lanes[0], "adapter") && ["adapter off", { adapter: null }],
  "another dtype": ({ form }) => {
    const dtype = ["float32", "float16", "bfloat16"].find((each) => form.lanes.every((lane) => form.inEffect(lane, "dtype") !== each)) ?? "float32";
    return [dtype, { dtype }];
  },
  "another model or file": ({ form }) => ["other model", { model: "", ...without(form, "adapter", "endpoint", "revision", "tokenizer", "config") }, "Model of"],
  "another template": ({ form }) => ["other template", { template: form.inEffect(form.lanes[0], "template") ? null : "raw" }, null, "template"],
  "a server": ({ form, given }) =>
    given.controls.endpoint.is_offered && ["server", { endpoint: given.public?.endpoints[0] ?? "", model: "", ...without(form, "adapter", "template", "force", "prefix", "batch_with", "dtype") }, "Server of"],
};

// Of the first lane's settings, those that a lane with another model must not take over.
function without(form, ...names) {
  return Object.fromEntries(names.map((name) => [name, name in form.shared ? null : undefined]));
}

class LaneCards {
  constructor(app) {
    this.app = app;
    this.editors = new WeakMap();
    this.choices = el("div", "wb-lane-choices");
    this.adder = named(el("section", "wb-adder", el("h3", "", "+ Lane with"), this.choices), "Add a lane");
    // By endpoint. A key is tied to the address that stood beside its box, and is never stored.
    [this.keys, this.served] = [{}, {}];
  }

  draw(source) {
    const { app } = this;
    const { form, viewer } = app;
    const results = new Map(viewer.lanes.map((lane) => [lane.name, lane]));
    const cards = form.lanes.map((lane, at) => {
      const result = results.get(lane.ranAs ?? lane.name);
      results.delete(result?.name);
      return this.card(lane, at + 1, result, source);
    });
    const removed = [...results.values()].map((result) => this.withoutEditor(result));
    const offers = Object.entries(NEW_LANES).filter(([words, offer]) => words !== "a server" || offer(app));
    redraw(this.choices, offers.map(([words, offer]) => Object.assign(link(words, () => this.add(...offer(app))), { disabled: !offer(app) })));
    const active = document.activeElement;
    redraw(viewer.grid, [...cards, ...removed]);
    viewer.grid.style.setProperty("--lanes", viewer.grid.children.length);
    if (!this.adder.parentNode) viewer.grid.after(this.adder);
    this.adder.hidden = form.lanes.length >= app.given.most_lanes;
    if (this.lastFocused?.isConnected && active === document.body) this.lastFocused.focus({ preventScroll: true });
    this.lastFocused = null;
  }

  add(name, changes, focus, setting) {
    const { form, settings, viewer } = this.app;
    const merged = Object.entries({ ...form.lanes[0], ...changes }).filter(([, value]) => value !== undefined);
    const lane = form.addLane(name, Object.fromEntries(merged));
    if (focus) focusOn(viewer.grid, `${focus} ${focus === "System prompt" ? form.lanes.length : lane.name}`);
    if (setting) settings.open(lane, setting);
  }

  withoutEditor(result) {
    result.node.querySelector(":scope > .wb-editor")?.remove();
    result.main.firstChild.append(result.badge);
    result.node.classList.remove("wb-edited");
    return result.node;
  }

  card(lane, number, result, source) {
    if (!this.editors.has(lane)) this.editors.set(lane, new LaneEditor(this, lane));
    const editor = this.editors.get(lane);
    const card = result?.node ?? editor.bareCard;
    if (!result) card.dataset.lane = lane.name;
    if (editor.node.parentNode !== card) {
      if (editor.node.contains(document.activeElement)) this.lastFocused = document.activeElement;
      card.querySelector(":scope > .wb-editor")?.remove();
      card.prepend(editor.node);
    }
    card.classList.add("wb-edited");
    editor.draw(number, result, source);
    if (result && !result.complaint) result.below.prepend((result.complaint = new Complaint(this.app, result)).node);
    return card;
  }
}

class LaneEditor {
  constructor(cards, lane) {
    Object.assign(this, { cards, lane, app: cards.app });
    [this.boxes, this.chips, this.marks] = [el("div", "wb-list"), el("div", "wb-chips"), row()];
    this.name = line("", lane.name, (typed) => this.app.form.renameLane(lane, typed, this), { className: "wb-lane-name" });
    this.node = el("div", "wb-editor", el("div", "wb-lane-head", this.name, this.marks), this.boxes, this.chips);
    this.bareCard = el("section", "wb-card wb-lane");
  }

  draw(number, result, source) {
    const { app, lane } = this;
    const { form } = app;
    const isReference = form.shared.reference === lane.name;
    const star = named(button(isReference ? "★ reference" : "☆", () => this.mark(isReference, result), "wb-star"), `${lane.name} is the reference`);
    star.title = "The lane that is known to be good. Every other lane is compared with it.";
    star.setAttribute("aria-pressed", isReference);
    named(this.name, `Name of lane ${number}`);
    redraw(this.marks, [result?.badge, form.lanes.length > 1 && star, form.lanes.length > 1 && cross(`Remove lane ${number}`, () => form.removeLane(lane))]);
    const isPlain = typeof lane.system === "string" && lane.system;
    const elsewhere = ["name", "ranAs", ...(isPlain ? ["system"] : []), ...["model", "endpoint"].filter((name) => lane[name] === "")];
    const own = chips(app, lane, elsewhere);
    redraw(this.chips, [...own, named(link(own.length ? "+" : "+ change a setting", () => app.settings.open(lane)), `Change a setting of ${lane.name}`)]);
    if ((source === this || source === form) && this.boxes.firstChild) return;
    const system = text(`System prompt ${number}`, isPlain || "", (typed) => this.set("system", typed || undefined), { placeholder: "System prompt" });
    const isServed = typeof form.inEffect(lane, "endpoint") === "string";
    const model = typeof lane.model === "string" && line(`Model of ${lane.name}`, lane.model, (typed) => this.set("model", typed), { placeholder: "Model: Hub id, folder or GGUF file", list: "wb-model-names" });
    redraw(this.boxes, [system, ...(isServed ? this.serverBoxes() : [model])]);
  }

  set(name, value) {
    this.app.form.set(this.lane, name, value, { source: this });
  }

  mark(wasReference, result) {
    const { app, lane } = this;
    if (result && !wasReference && !app.form.state.isChanged && !app.follower.isBusy && result.finish !== "audited") return app.act({ kind: "reference", lane: result.name });
    app.form.lanes.forEach((each) => delete each.reference);
    app.form.set(app.form.shared, "reference", wasReference ? undefined : lane.name);
  }

  serverBoxes() {
    const { app, lane, cards } = this;
    const endpoint = () => app.form.inEffect(lane, "endpoint");
    const key = line(`API key of ${lane.name}`, cards.keys[endpoint()], (typed) => (cards.keys[endpoint()] = typed), { type: "password", autocomplete: "off", placeholder: "API key, for this server only" });
    // The server holds a key through a reload, and the box cannot show it.
    const held = row(el("span", "wb-aside", "The key that you typed is still in use."), link("Forget it", () => ((cards.keys[endpoint()] = ""), showHeld())));
    const showHeld = () => (held.hidden = !app.given.has_key_for.includes(endpoint()) || endpoint() in cards.keys);
    key.addEventListener("input", showHeld);
    showHeld();
    const moved = (typed) => {
      this.set("endpoint", typed);
      [key.value, key.disabled] = [cards.keys[typed] ?? "", !typed];
      showHeld();
    };
    key.disabled = !endpoint();
    const name = `Server of ${lane.name}`;
    const address = app.given.public ? choice(name, [...new Set([...app.given.public.endpoints, endpoint()])], endpoint(), moved) : line(name, endpoint(), moved, { placeholder: "http://127.0.0.1:8000/v1" });
    const [served, problem] = [row(), el("p", "wb-aside wb-problem")];
    const list = async () => {
      const asked = endpoint();
      try {
        cards.served[asked] = await call("models", { endpoint: asked, keys: app.keys });
        if (asked === endpoint() && !app.form.inEffect(lane, "model")) this.set("model", cards.served[asked][0]);
        setText(problem, "");
        drawServed();
      } catch (error) {
        setText(problem, error.message);
      }
    };
    const drawServed = () => {
      const [names, model, title] = [cards.served[endpoint()], app.form.inEffect(lane, "model"), `Served name of ${lane.name}`];
      const picker = names ? choice(title, [...new Set([...names, model])], model, (picked) => this.set("model", picked)) : line(title, model, (typed) => this.set("model", typed), { placeholder: "Served name" });
      redraw(served, [picker, named(button("List", list), `List the models of ${lane.name}`)]);
    };
    drawServed();
    // Only an address that was typed here is asked unbidden.
    for (const node of [address, key]) node.addEventListener("change", () => endpoint() && !app.form.inEffect(lane, "model") && list());
    return [address, key, held, served, problem];
  }
}
