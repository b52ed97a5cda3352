// What comes with the prompt: earlier turns, images, and the row of shared settings with what can be added to it.

const THINKING = "enable_thinking";

class Conversation {
  constructor(app) {
    this.app = app;
    this.turns = el("div", "wb-turns");
    this.chips = el("div", "wb-chips");
  }

  draw(source) {
    const { app } = this;
    const { form } = app;
    const { shared, state } = form;
    const isOnePrompt = app.tab !== "many";
    if (source !== this) {
      const set = (turns) => form.set(shared, "messages", turns, { source: turns ? this : null });
      const editor = isOnePrompt && shared.messages && field("Earlier turns. The prompt comes after them", control(app, "messages", shared.messages, set));
      redraw(this.turns, [editor]);
    }
    const elsewhere = ["model", "prompt", "prompts", "messages", ...(app.bar.showsTheAdapter ? ["adapter"] : [])];
    if (form.lanes.some((lane) => lane.name === shared.reference)) elsewhere.push("reference");
    redraw(this.chips, [
      ...chips(app, shared, elsewhere),
      ...(isOnePrompt ? thumbnails(state.images, () => form.edited()) : []),
      isOnePrompt && !shared.messages && link("+ turn", () => this.addTurn()),
      isOnePrompt && link("+ image", () => addImage(app, state.images, () => form.edited())),
      !shared.tools && link("+ tools", () => this.addTools()),
      !shared.expect && link("+ what I expect", () => app.settings.open(shared, "expect")),
      this.thinkingSwitch(),
      state.isChanged && app.viewer.above.children.length > 0 && el("span", "wb-aside wb-changed", "The form has changed since the result below."),
    ]);
  }

  addTurn() {
    const turns = ["user", "assistant"].map((role) => ({ role, text: "", images: [], more: "" }));
    this.app.form.set(this.app.form.shared, "messages", turns);
    focusOn(this.turns, "turn 1");
  }

  addTools() {
    const { form, settings } = this.app;
    form.set(form.shared, "tools", [{ ...NEW_TOOL }]);
    settings.open(form.shared, "tools");
  }

  thinkingSwitch() {
    const { form } = this.app;
    const pairs = form.shared.chat_template_kwargs ?? [];
    if (isWritten(pairs)) return null;
    const set = (picked) => {
      const kept = [...pairs.filter(([name]) => name !== THINKING), ...(picked ? [[THINKING, picked]] : [])];
      form.set(form.shared, "chat_template_kwargs", kept.length ? kept : undefined);
    };
    const options = [["", "thinking: default"], ["true", "thinking: on"], ["false", "thinking: off"]];
    return choice("Thinking", options, pairs.find(([name]) => name === THINKING)?.[1], set);
  }

  async continueFrom(lane) {
    const { app } = this;
    const turns = await call("turns_after", { id: app.follower.shown, lane });
    const values = structuredClone(app.form.values);
    for (const owner of [values.shared, ...values.lanes]) [...OF_AN_EXAMPLES_PROMPT, "prompt", "messages"].forEach((name) => delete owner[name]);
    const draft = app.form.replace({ ...values, images: [], shared: { ...values.shared, messages: turns } }, { isTyped: true, isChanged: true });
    app.follower.leaveTheFormAlone();
    if (draft) app.tell("The reply is now an earlier turn.", draft);
    if (turns.at?.(-1).role === "tool") focusOn(this.turns, `turn ${turns.length}`);
    else focusOn(app.bar.node, "Prompt");
  }
}
