// The row that stays in view: the model, the prompt, and the buttons that start and stop.

class Bar {
  constructor(app) {
    this.app = app;
    this.boxes = el("div", "wb-bar-boxes");
    this.run = button("Run", () => app.start("run"), "wb-button wb-primary");
    this.test = button("Test", () => app.start("test"), "wb-button wb-primary");
    this.check = Object.assign(button("Check", () => app.start("check")), { title: "Audit the files without generating" });
    this.stop = button("Stop", () => app.stop());
    this.settings = button("Settings", () => (app.settings.node.hidden ? app.settings.open(app.form.shared) : app.settings.close()));
    this.node = el("div", "wb-bar-row", this.boxes, el("div", "wb-bar-buttons", this.run, this.test, this.stop, this.check, this.settings));
  }

  // Several adapters are a chip, and are edited in the settings.
  get showsTheAdapter() {
    const { adapter = [] } = this.app.form.shared;
    return adapter.length < 2;
  }

  draw(source) {
    const { app } = this;
    const { form } = app;
    const { shared } = form;
    const isMany = app.tab === "many";
    [this.run.hidden, this.check.hidden, this.test.hidden] = [isMany, isMany, !isMany];
    if (source === this || source === form) return;
    const set = (name) => (value) => form.set(shared, name, value || undefined, { source: this });
    const model = line("Model", isWritten(shared.model) ? shared.model.written : shared.model, set("model"), { placeholder: shared.force ? "None. A replay needs only a tokenizer" : "Hub id, folder or GGUF file", list: "wb-model-names" });
    const adapter = line("Adapter", this.showsTheAdapter ? shared.adapter?.[0] : "", (typed) => set("adapter")(typed && [typed]), { placeholder: this.showsTheAdapter ? "Hub id or folder" : "Several", disabled: !this.showsTheAdapter, list: "wb-adapter-names" });
    redraw(this.boxes, [field("Model", model), field("Adapter", adapter), isMany ? this.prompts(set) : field("Prompt", this.prompt())]);
  }

  prompt() {
    const { app } = this;
    const { prompt } = app.form.shared;
    const node = text("Prompt", isWritten(prompt) ? prompt.written : prompt, (typed) => app.form.setPrompt(typed, this));
    node.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.run.click();
    });
    return node;
  }

  prompts(set) {
    const { app } = this;
    const taken = ({ prompts, notice }) => {
      app.form.set(app.form.shared, "prompts", prompts);
      if (notice) app.tell(notice);
    };
    const repeats = line("Repeats", ofThisTab.get("repeats"), (typed) => ofThisTab.set("repeats", typed), { placeholder: "1", inputMode: "numeric", className: "wb-box wb-narrow" });
    const tools = row(uploadButton(app, "Choose a file of prompts", "prompts", taken), el("span", "wb-aside", "Repeats"), repeats);
    return field("Prompts", control(app, "prompts", app.form.shared.prompts, set("prompts")), tools);
  }

  // A button that rests would drop the keyboard's place, so that goes to the one that wakes.
  setBusy(isBusy) {
    const [active, starters] = [document.activeElement, [this.run, this.test, this.check]];
    starters.forEach((each) => (each.disabled = isBusy));
    this.stop.disabled = !isBusy;
    if (starters.includes(active) && isBusy) this.stop.focus({ preventScroll: true });
    if (active === this.stop && !isBusy) (this.run.hidden ? this.test : this.run).focus({ preventScroll: true });
  }
}
