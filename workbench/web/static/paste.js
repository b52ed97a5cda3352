// Paste a report, and read the account of it before its case goes into the form.

class PasteTab {
  constructor(app) {
    [this.app, this.key] = [app, `report ${app.given.user ?? ""}`];
    const placeholder = "A whole issue, in any language: commands, requests, configs, scripts, tracebacks or just the output." + (app.given.public ? "" : " Or the address of a GitHub issue.");
    this.report = code("Report", ofThisTab.get(this.key), (typed) => this.changed(typed), { placeholder, rows: 18 });
    this.account = el("div", "wb-card wb-account", el("p", "wb-aside", "What was read, assumed and ignored, and what is still needed, shows here."));
    this.account.setAttribute("role", "status");
    this.offers = el("div", "wb-compare");
    const samples = Object.entries(app.given.samples).map(([name, sample]) => button(`Sample: ${name}`, () => this.useSample(sample)));
    const buttons = el("div", "wb-compare", button("Import", () => this.read(), "wb-button wb-primary"), ...samples);
    this.node = el("div", "wb-paste", field("Importing runs nothing, and drops keys", this.report, buttons), el("div", "wb-list", this.offers, this.account));
  }

  changed(typed) {
    ofThisTab.set(this.key, typed);
  }

  // As an edit, so that the browser's own Undo brings back what was there.
  replaceText(next) {
    this.report.focus();
    this.report.select();
    if (next.length > 20_000 || !document.execCommand("insertText", false, next)) this.changed((this.report.value = next));
    this.report.scrollTop = 0;
  }

  useSample(sample) {
    this.replaceText(sample);
    this.read();
  }

  async read() {
    try {
      const found = await call("import_report", { text: this.report.value });
      found.issue ? this.offerToFetch(found.issue) : this.show(found);
      return found;
    } catch (error) {
      this.refuse(error);
    }
  }

  refuse(error) {
    this.offers.replaceChildren();
    this.account.replaceChildren(el("p", "wb-problem", ...withCode(error.message)));
  }

  offerToFetch(address) {
    const fetchIt = () => call("fetch_report", { address }).then((issue) => this.useSample(issue), (error) => this.refuse(error));
    redraw(this.offers, [button("Fetch it from GitHub", fetchIt, "wb-button wb-primary")]);
    this.account.replaceChildren(el("p", "", "This is the address of an issue. Fetching asks GitHub's API for it and for its comments, and sends nothing else."));
  }

  show({ account, marks, yaml, replay, standIn, reply }) {
    // Each reads the text again, since it may have been edited after the import.
    const taking = (part, then) => async () => {
      const found = await this.read();
      if (found?.[part]) await then(found[part]);
    };
    const replayNow = (found) => (this.app.review(found), this.app.start("run"));
    redraw(this.offers, [
      button("Review the case in the form", taking("case", (found) => this.app.review(found)), "wb-button wb-primary"),
      replay && button("Replay the output", taking("replay", replayNow)),
      standIn && button("Replay on a stand-in", taking("standIn", replayNow)),
    ]);
    const sections = Object.entries(account).map(([heading, lines]) => {
      const items = lines.map((words, at) => {
        const item = el("li", "", ...withCode(words));
        Object.assign(item.dataset, marks[heading]?.[at]);
        return item;
      });
      const section = el("section", "", el("h3", "", heading), el("ul", "", ...items));
      section.dataset.section = heading;
      return section;
    });
    this.account.replaceChildren(...sections, ...(reply ? replyToPost(reply) : []), el("h3", "", "The case"), el("pre", "", yaml));
  }
}

function replyToPost(reply) {
  const shown = code("A reply to post", reply, () => {}, { readOnly: true });
  const copy = button("Copy the reply", () => copyFrom(shown, copy));
  return [row(el("h3", "", "A reply to post"), copy), shown];
}
