// Scan an evaluation's output. A row opens as a case, and all the faulty ones as a test.

class ScanTab {
  constructor(app) {
    Object.assign(this, { app, columns: app.given.scan?.columns ?? [null, null], model: "" });
    const choose = (options) => () => chooseFiles({ multiple: true, ...options }, (files) => this.scan(files));
    const column = (title, at) => field(title, line(title, this.columns[at], (typed) => (this.columns[at] = typed.trim() || null), { placeholder: "found by its name" }));
    this.again = Object.assign(button("Scan again", () => this.scan()), { disabled: !app.given.scan });
    [this.status, this.found, this.preview] = [el("div", "wb-part"), el("div", "wb-part"), el("section", "wb-card wb-preview")];
    this.status.setAttribute("role", "status");
    const inputs = el("div", "wb-scan-inputs", button("Choose files", choose({}), "wb-button wb-primary"), button("Choose a folder", choose({ webkitdirectory: true })), column("Prompt column", 0), column("Reply column", 1), this.again);
    this.node = el("div", "wb-part wb-scan", inputs, this.status, this.found);
    if (app.given.scan) this.show(app.given.scan);
    else this.say("Find the broken replies in an evaluation's output", "Choose the output of OpenCompass, lm-eval or MT-Bench, or prompts and replies as JSONL, CSV, Parquet or Excel. No model is needed. Two files of the same prompts are paired.");
  }

  say(title, words, tone = "open") {
    this.status.replaceChildren(toned(el("section", "wb-card wb-verdict", el("h2", "", title), el("p", "", ...withCode(words))), tone));
    if (tone === "error") this.status.scrollIntoView({ block: "nearest" });
  }

  async trying(title, work) {
    try {
      await work();
    } catch (error) {
      this.say(title, error.message, "error");
    }
  }

  scan(files) {
    this.found.replaceChildren();
    this.say("Scanning…", files ? counted(files.length, "file") : "");
    return this.trying("Nothing could be scanned", async () => {
      const uploads = files && (await uploadAll(files));
      this.again.disabled = false;
      this.show(await call("scan", { columns: this.columns, uploads }));
    });
  }

  show({ results, files, columns }) {
    const asked = (name, given) => call(name, { columns, model: this.model, ...given });
    const rows = new ManyRows((place) => this.trying("The row could not be opened", async () => this.showRow(place, await asked("scanned_row", place), asked)));
    rows.update(results);
    let [file] = files;
    const asTest = () => this.trying("No test could be made", async () => this.app.review(await asked("scanned_as_test", { file })));
    const tools = el(
      "div",
      "wb-scan-inputs",
      field("Evaluated model", line("Evaluated model", this.model, (typed) => (this.model = typed), { placeholder: "Hub id or folder", list: "wb-model-names" })),
      files.length > 1 && choice("File to test", files, file, (picked) => (file = picked)),
      button("Test the faulty rows", asTest),
      button("Save faults as CSV", () => this.trying("The file could not be made", () => download("scan_faults"))),
    );
    this.preview.hidden = true;
    this.status.replaceChildren();
    redraw(this.found, [rows.summary, files.length > 0 && tools, this.preview, rows.details]);
  }

  showRow(place, { prompt, reply }, asked) {
    const open = () => this.trying("The row could not be opened", async () => this.app.review(await asked("scanned_row", place)));
    const shown = (title, value) => field(title, code(title, value, () => {}, { readOnly: true }));
    this.preview.replaceChildren(row(el("h3", "", `Row ${place.row} of ${place.file}`), button("Open as a case", open, "wb-button wb-primary")), shown("The row's prompt", prompt), shown("The row's reply", reply));
    this.preview.hidden = false;
    focusOn(this.preview, "Open as a case");
  }
}
