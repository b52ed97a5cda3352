// Save keeps the result as it is. Share masks home folders too, and can leave out all text.

class Sharing {
  constructor(app) {
    this.app = app;
    this.panel = named(el("section", "wb-card wb-share"), "Share");
    this.panel.hidden = true;
    this.opener = button("Share", () => this.setOpen(this.panel.hidden));
    this.buttons = row(menu("Save", () => this.saveItems()), this.opener);
  }

  get isReady() {
    return Boolean(this.app.follower.shown) && !this.app.follower.isBusy;
  }

  get tableFile() {
    return this.app.viewer.many ? ["JUnit XML", "junit"] : ["Tokens as CSV", "csv"];
  }

  file(words, what, options, className) {
    const save = () => this.app.attempt("The file could not be made", () => download("download", { id: this.app.follower.shown, what, ...options }));
    return Object.assign(button(words, save, className), { disabled: !this.isReady });
  }

  saveItems() {
    const { app } = this;
    const fromTheForm = () => app.attempt("The case could not be saved", () => download("download_form", { form: app.form.values }));
    // The result's own case has the seeds that it drew.
    const isOfTheResult = this.isReady && !app.form.state.isChanged;
    return [this.file("Trace", "trace", {}, ""), isOfTheResult ? this.file("Case", "case", {}, "") : button("Case", fromTheForm, ""), this.file(...this.tableFile, {}, "")];
  }

  setOpen(isOpen) {
    this.panel.hidden = !isOpen;
    this.opener.setAttribute("aria-expanded", isOpen);
    this.options = { to_share: true, no_text: false, lane: null };
    this.draw();
    if (isOpen) this.panel.scrollIntoView({ block: "nearest" });
  }

  // A link that stays on the screen would soon be of another case.
  dropLink() {
    this.linkPlace?.replaceChildren();
  }

  draw() {
    if (this.panel.hidden) return;
    const { app, options } = this;
    const reports = [["HTML report", "html"], ["Markdown", "markdown"], ...(app.viewer.many ? [] : [["Script", "script"]]), ["Trace", "trace"], ["Case", "case"], this.tableFile];
    const comment = code("For an issue comment", "", () => {}, { readOnly: true, rows: 7, placeholder: this.isReady ? "Writing…" : "There is no finished result yet." });
    const copy = Object.assign(button("Copy the comment", () => copyFrom(comment, copy), "wb-button wb-primary"), { disabled: true });
    const lanes = row();
    this.linkPlace = el("div", "wb-list");
    const noText = tick("Leave out prompt and reply text", options.no_text, (isOn) => ((options.no_text = isOn), this.draw()));
    const linkButton = button("Copy link", () => app.attempt("No link could be made", () => this.copyLink(linkButton)));
    redraw(this.panel, [
      el("div", "wb-list", row(copy, linkButton), this.linkPlace, noText, el("div", "wb-compare", ...reports.map((each) => this.file(...each, options))), lanes, el("p", "wb-aside", "These never hold keys or home folders. A link holds the form's prompts.")),
      comment,
    ]);
    if (this.isReady) app.attempt("The comment could not be written", () => this.fill(comment, copy, lanes));
  }

  async fill(comment, copy, lanes) {
    const id = this.app.follower.shown;
    comment.value = await (await post("call/download", JSON.stringify({ id, what: "markdown", ...this.options, lane: null }))).text();
    copy.disabled = false;
    const found = await call("script_lanes", { id });
    if (!found.lanes.includes(this.options.lane)) this.options.lane = null;
    const picker = choice("The script's lane", found.lanes, this.options.lane ?? found.chosen, (lane) => (this.options.lane = lane));
    if (found.lanes.length > 1) lanes.append(el("span", "wb-aside", "The script's lane"), picker);
  }

  async copyLink(pressed) {
    await this.app.settings.ready();
    const address = line("Link to the case", `${HOME}?${await call("link", { form: this.app.form.values, of_a_test: this.app.tab === "many" })}`, () => {}, { readOnly: true });
    this.linkPlace.replaceChildren(address);
    await copyFrom(address, pressed);
  }
}

// Over plain HTTP there is no clipboard to write to, and the selection has to do.
async function copyFrom(source, pressed) {
  try {
    await navigator.clipboard.writeText(source.value);
  } catch {
    source.select();
    if (!document.execCommand("copy")) return;
  }
  pressed.dataset.copied = "";
  setTimeout(() => delete pressed.dataset.copied, 1_500);
}
