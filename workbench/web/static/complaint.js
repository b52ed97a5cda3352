// Under a reply: go on from it, or say what is wrong with it, which starts a diagnosis.

const OTHER_MODEL = "\n";

class Complaint {
  constructor(app, result) {
    Object.assign(this, { app, result, way: "expect", values: {} });
    this.panel = el("div", "wb-list wb-complaint");
    this.opener = actionButton("This reply is wrong…", () => this.setOpen(this.panel.hidden));
    const next = () => app.attempt("That could not be done", () => app.conversation.continueFrom(result.name));
    this.node = el("div", "wb-list wb-after-reply", el("div", "wb-compare", this.opener, actionButton("Continue from this reply", next)), this.panel);
    this.setOpen(false);
  }

  setOpen(isOpen) {
    this.panel.hidden = !isOpen;
    this.opener.setAttribute("aria-expanded", isOpen);
    if (isOpen) this.draw();
  }

  draw() {
    const { app, result, values } = this;
    const ways = [["expect", "I can say what I expected"], ["good", "Another lane or model is good"], ["trained_on", "I have its training rows"]];
    const editor = this.way === "good" ? this.goodLane() : control(app, this.way, values[this.way], (value) => (values[this.way] = value));
    const diagnose = () => {
      const good = values.lane === OTHER_MODEL ? { good_model: { model: values.model, adapter: values.adapter && [values.adapter] } } : { good_lane: values.lane };
      app.viewer.ask({ kind: "wrong", lane: result.name, ...(this.way === "good" ? good : { [this.way]: values[this.way] }) });
    };
    const way = choice("How you know", ways, this.way, (picked) => ((this.way = picked), this.draw()));
    this.panel.onkeydown = (event) => {
      if (isShortcut(event)) event.preventDefault(), diagnose();
    };
    redraw(this.panel, [way, editor, row(actionButton("Find out why", diagnose, "wb-primary"))]);
  }

  goodLane() {
    const { values } = this;
    const others = this.app.viewer.lanes.filter((lane) => lane !== this.result).map(({ name }) => name);
    values.lane ??= others[0] ?? OTHER_MODEL;
    const typed = (name, placeholder) => line(`The good ${name}`, values[name], (value) => (values[name] = value), { placeholder, list: `wb-${name}-names` });
    return el(
      "div",
      "wb-list",
      choice("The good lane", [...others, [OTHER_MODEL, "a new lane"]], values.lane, (picked) => ((values.lane = picked), this.draw())),
      ...(values.lane === OTHER_MODEL ? [typed("model", "Model: Hub id, folder or GGUF file"), typed("adapter", "Its adapter, if it has one")] : []),
    );
  }
}
