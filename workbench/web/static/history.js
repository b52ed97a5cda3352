// The side of the page: drafts, and every saved result by its day.

const ENTRIES_AT_ONCE = 100;

class HistoryList {
  constructor(app) {
    Object.assign(this, { app, entries: [], listed: ENTRIES_AT_ONCE, search: "", asking: null });
    [this.list, this.foot] = [el("div", "wb-entries"), el("p", "wb-aside")];
    this.finder = line("Find in the history", "", (typed) => ((this.search = typed.toLowerCase()), this.draw()), { placeholder: "Find", type: "search" });
    this.node = el("details", "wb-history", el("summary", "", "History"), this.finder, this.list, this.foot);
    const wide = matchMedia("(min-width: 900px)");
    (wide.onchange = () => (this.node.open = wide.matches))();
  }

  draw() {
    const { app, entries } = this;
    const { follower, form, given } = app;
    const found = entries.filter(({ name, title, verdict }) => `${name} ${title} ${verdict}`.toLowerCase().includes(this.search));
    const shown = found.slice(0, this.listed);
    // A box that is being typed in, or a button under a finger, must outlast the news of a run that goes on.
    const state = JSON.stringify([shown.map(({ bytes, ...rest }) => rest), form.drafts.map(({ id }) => id), follower.shown, follower.running, this.asking, found.length]);
    if (state === this.drawn || (this.asking && this.asking === this.drawnAsking)) return;
    [this.drawn, this.drawnAsking] = [state, this.asking];
    const days = shown.map(({ time }) => dayOf(time));
    redraw(this.list, [
      form.drafts.length > 0 && el("h3", "", "Drafts"),
      ...form.drafts.map((draft) => this.draft(draft)),
      ...shown.flatMap((entry, at) => [days[at] !== days[at - 1] && el("h3", "", days[at]), this.entry(entry)]),
      found.length > shown.length && link("Show older", () => ((this.listed += ENTRIES_AT_ONCE), this.draw())),
    ]);
    this.finder.hidden = entries.length < 10 && !this.search;
    const used = entries.reduce((sum, { bytes }) => sum + bytes, 0);
    const opening = entries.length ? `${size(used)} of ${size(given.history.budget)}.` : "Every result is saved here as it is made.";
    setText(this.foot, given.public ? `${opening} ${given.history.where}` : opening);
    this.foot.title = given.history.where;
  }

  entry(entry) {
    const { app } = this;
    const { id, tone, verdict, time } = entry;
    const [title, isRunning] = [entry.name || entry.title, app.follower.running.includes(id)];
    const ask = (asking) => ((this.asking = asking), this.draw());
    const change = (name, given) => app.attempt("That could not be done", () => call(name, { id, ...given })).then(() => (ask(null), app.follower.wake()));
    const opener = button("", () => app.open(id), "wb-entry-open");
    opener.append(toned(el("span", "wb-severity", MARKS[isRunning ? "open" : tone]), isRunning ? "open" : tone), el("span", "", title), el("span", "wb-aside", `${clock(time)} · ${isRunning ? "running" : verdict}`));
    const canGoBeside = app.follower.shown && app.follower.shown !== id;
    const actions = menu("More", () => [
      button("Rename", () => (ask({ id, what: "name" }), setTimeout(() => focusOn(this.list, "New name").select())), ""),
      Object.assign(button("Set beside the one shown", () => app.setBeside(id), ""), { disabled: !canGoBeside }),
      button("Delete", () => (ask({ id, what: "delete" }), setTimeout(() => focusOn(this.list, "Keep it"))), ""),
    ]);
    actions.firstChild.textContent = "⋯";
    const node = el("div", "wb-entry", opener, actions);
    node.dataset.run = id;
    if (id === app.follower.shown) opener.setAttribute("aria-current", "true");
    if (this.asking?.id === id && this.asking.what === "delete") {
      node.append(row(button("Delete for good", () => change("delete").then(() => app.follower.shown === id && app.follower.follow(null))), button("Keep it", () => ask(null))));
    } else if (this.asking?.id === id) {
      const name = line("New name", title, () => {}, { maxLength: 200 });
      name.addEventListener("keydown", ({ key, isComposing }) => (key === "Escape" ? ask(null) : key === "Enter" && !isComposing && change("rename", { name: name.value })));
      node.append(row(name, button("Set", () => change("rename", { name: name.value }))));
    }
    return node;
  }

  draft(draft) {
    const { shared } = draft.values;
    const title = String(shared.prompt ?? shared.prompts?.lines ?? shared.model ?? "No prompt").slice(0, 80);
    const opener = button("", () => this.app.restore(draft), "wb-entry-open");
    opener.append(el("span", "", "✎"), el("span", "", title), el("span", "wb-aside", `${clock(draft.time)} · typed, and not yet used`));
    const node = el("div", "wb-entry", opener, cross("Delete this draft", () => this.app.form.dropDraft(draft)));
    node.dataset.draft = "";
    return node;
  }
}

const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB", { timeStyle: "short" });
const size = (bytes) => (bytes >= 2 ** 30 ? `${+(bytes / 2 ** 30).toFixed(1)} GiB` : `${+(bytes / 2 ** 20).toFixed(1)} MiB`);

function dayOf(time) {
  const [day, yesterday] = [new Date(time * 1000), new Date()];
  if (day.toDateString() === yesterday.toDateString()) return "Today";
  yesterday.setDate(yesterday.getDate() - 1);
  return day.toDateString() === yesterday.toDateString() ? "Yesterday" : day.toLocaleDateString("en-GB", { dateStyle: "medium" });
}
