// Puts the page together. Gradio supplies `element` and `trigger`.

const TABS = { generate: "Generate", many: "Many prompts", paste: "Paste a report", scan: "Scan" };
// These add to a result and leave its case as it is.
const KEEP_THE_CASE = ["diagnose", "compare"];
// A request that hangs would otherwise keep every later one from starting.
const START_MS = 60_000;

class App {
  constructor(root, given) {
    Object.assign(this, { root, given, tab: ofThisTab.get("tab shown") ?? "generate" });
    this.form = new Form(given.form, given.user);
    this.follower = new Follower(this);
    this.bar = new Bar(this);
    this.conversation = new Conversation(this);
    this.settings = new SettingsPanel(this);
    this.cards = new LaneCards(this);
    this.history = new HistoryList(this);
    this.sharing = new Sharing(this);
    this.viewer = new Viewer(el("div"), (action) => (action.kind === "cell" ? this.openCell(action) : this.act(action)), () => this.cards.draw(this.form));
    this.layOut();
    let edits = this.form.edits;
    this.form.listen((source) => {
      if (this.form.state.isChanged) this.follower.leaveTheFormAlone();
      if (edits !== this.form.edits) this.sharing.dropLink();
      edits = this.form.edits;
      this.drawForm(source);
    });
    root.addEventListener("keydown", (event) => isShortcut(event) && !this.panes.generate.hidden && this.start(this.tab === "many" ? "test" : "run"));
    this.showTab(this.tab);
    this.resultChanged();
    this.historyChanged();
  }

  layOut() {
    const { given, bar, conversation } = this;
    const examples = () => Object.entries(given.examples).map(([name, { title, report }]) => {
      const item = named(button(title, () => this.useExample(name), ""), title);
      item.append(el("span", "wb-aside", report));
      return item;
    });
    const open = () => chooseFiles({ multiple: true }, (files) => this.openFiles(files));
    const tools = row(button("New", () => this.review({ form: given.form })), menu("Examples", examples), Object.assign(button("Open", open), { title: "A case, a trace, or two traces" }));
    const logOut = given.user && el("p", "wb-aside", `${given.user} · `, Object.assign(el("a", "", "Log out"), { href: `${HOME}logout` }));
    const rules = given.public && el("details", "wb-aside wb-rules", el("summary", "", "This workbench is public"), ...withCode(given.public.rules));
    this.tabs = Object.entries(TABS).map(([name, title]) => {
      const tab = button(title, () => this.showTab(name), "wb-tab");
      [tab.role, tab.dataset.tab] = ["tab", name];
      return tab;
    });
    const tabList = Object.assign(el("div", "wb-tabs", ...this.tabs), { role: "tablist" });
    this.connection = Object.assign(el("div", "wb-connection"), { role: "status" });
    this.names = el("div");
    this.welcome = welcome();
    this.back = link("← Back to the test", () => this.open(this.test));
    const lanes = el("div", "wb-part", conversation.turns, conversation.chips, this.settings.node, this.sharing.panel, this.back, this.viewer.root, this.welcome);
    this.panes = { generate: lanes, many: lanes, paste: new PasteTab(this).node, scan: new ScanTab(this).node };
    const top = el("div", "wb-top", this.connection, el("div", "wb-tab-row", tabList, this.sharing.buttons), bar.node);
    const side = el("nav", "wb-side", el("h1", "", "Decode Workbench"), tools, rules, this.history.node, logOut);
    this.root.className = "wb wb-app";
    this.root.append(el("main", "wb-main", top, ...new Set(Object.values(this.panes))), side, this.names);
  }

  showTab(name) {
    ofThisTab.set("tab shown", (this.tab = name));
    this.tabs.forEach((tab) => tab.setAttribute("aria-selected", tab.dataset.tab === name));
    Object.values(this.panes).forEach((pane) => (pane.hidden = pane !== this.panes[name]));
    this.bar.node.hidden = this.sharing.buttons.hidden = this.panes.generate.hidden;
    if (this.panes.generate.hidden) this.settings.show(false);
    this.drawForm(null);
    this.showDetails();
  }

  drawForm(source) {
    for (const part of [this.bar, this.conversation, this.cards, this.settings, this.history]) part.draw(source);
  }

  resultChanged() {
    const { follower, viewer } = this;
    viewer.apply({ busy: follower.isBusy });
    this.bar.setBusy(follower.isBusy || follower.own.length > 0);
    this.bar.stop.title = `A run goes on through a reload, and stops ${this.given.grace_s} s after its tab is closed`;
    this.welcome.hidden = Boolean(follower.shown || follower.id);
    this.back.hidden = !this.test || follower.shown !== this.cell;
    if (this.root.dataset.log !== String(follower.log)) trigger("clear");
    this.root.dataset.log = follower.log;
    this.showDetails();
    this.conversation.draw(this.conversation);
    this.sharing.draw();
    this.history.draw();
  }

  // Gradio's chart and table lie outside this element.
  showDetails() {
    const { follower, viewer } = this;
    const isWhole = follower.shown && follower.shown === follower.id && !follower.isBusy;
    document.body.classList.toggle("wb-with-tokens", Boolean(isWhole) && !this.panes.generate.hidden && viewer.lanes.some((lane) => lane.length));
  }

  historyChanged() {
    const lists = ["model", "adapter"].map((role) => {
      const names = new Set([...this.history.entries.flatMap((entry) => entry[`${role}s`]), ...this.given.suggestions[role]]);
      return Object.assign(el("datalist", "", ...[...names].map((name) => new Option(name))), { id: `wb-${role}-names` });
    });
    if (lists.map((list) => list.textContent).join("") !== this.names.textContent) this.names.replaceChildren(...lists);
    this.history.draw();
  }

  setConnection(error) {
    const hasEnded = error instanceof LoginEnded;
    const words = hasEnded ? "Your login has ended. The form and the history are kept. " : error && "The connection is lost. Nothing here is: the page goes on when the server is back.";
    if ((words ?? "") === (this.connection.firstChild?.textContent ?? "")) return;
    this.connection.replaceChildren(...(error ? [words] : []), ...(hasEnded ? [button("Log in again", () => location.reload())] : []));
  }

  async attempt(title, work) {
    try {
      return await work();
    } catch (error) {
      this.refuse(title, error);
    }
  }

  refuse(title, error) {
    if (error instanceof LoginEnded) return this.setConnection(error);
    if (this.panes.generate.hidden) this.showTab("generate");
    this.viewer.setStatus({ refusal: { title, text: error.message, of_this_run: true } });
  }

  tell(notice, draft) {
    const words = [notice, draft && "What you had typed is under Drafts."].filter(Boolean).join(" ");
    this.viewer.setStatus(words ? { notice: words, offer: draft && button("Bring it back", () => this.restore(draft)) } : {});
  }

  // Only those for the servers that the form names now.
  get keys() {
    const named = this.form.lanes.map((lane) => this.form.inEffect(lane, "endpoint"));
    return Object.fromEntries(Object.entries(this.cards.keys).filter(([endpoint]) => endpoint && named.includes(endpoint)));
  }

  start(kind) {
    if (this.bar.run.disabled) return this.tell("Another run is still going. Start this one when that ends, or stop it.");
    return this.starting("The run could not start", async () => {
      await this.settings.ready();
      const { values, edits, state } = this.form;
      const unset = values.lanes.find((lane) => lane.endpoint === "" || (lane.model === "" && !lane.endpoint));
      if (unset) throw new Refusal(`Lane "${unset.name}" has no ${unset.endpoint === "" ? "server's address" : "model"} yet. Give it one, or remove the lane.`);
      const answer = await call("run", { form: values, keys: this.keys, kind, repeats: (kind === "test" && ofThisTab.get("repeats")) || 1, example: state.example }, START_MS);
      return [answer, { onShown: () => this.form.ran(edits, kind === "test" ? "prompt" : "prompts") }];
    });
  }

  act(action) {
    return this.starting("That could not be done", async () => {
      const answer = await call("act", { id: this.follower.shown, action, keys: this.keys, budget_s: ofThisTab.get("budget") || null }, START_MS);
      return [answer, { fillsTheForm: !KEEP_THE_CASE.includes(action.kind) }];
    });
  }

  // `request` gives the server's answer, and how to follow the result. The answer may be a question.
  async starting(title, request) {
    if (this.isStarting) return;
    this.isStarting = true;
    await this.attempt(title, async () => {
      const [{ id, question, begin }, options] = await request();
      if (question) {
        const agree = () => this.starting(title, async () => [await call("agree", { ticket: question.ticket }, START_MS), options]);
        const offer = row(button(question.button, agree, "wb-button wb-primary"), button("Cancel", () => this.tell()));
        return this.viewer.setStatus({ refusal: { ...question, of_this_run: true }, offer });
      }
      this.tell();
      if (begin) trigger("submit", begin);
      this.follower.follow(id, { ...options, isStarted: true });
    });
    this.isStarting = false;
  }

  stop() {
    const { id, isBusy, own } = this.follower;
    for (const each of isBusy ? [id] : own) this.attempt("It could not be stopped", () => call("stop", { id: each }));
  }

  // A case goes into the form, and nothing runs. The result that was shown stays in the history.
  review({ form, notice }, more) {
    const [draft, wasElsewhere] = [this.form.replace(form, more), this.panes.generate.hidden];
    this.follower.follow(null);
    this.showTab(form.shared.prompts ? "many" : "generate");
    this.tell(notice, draft);
    // The button that was pressed is hidden with its tab, and the keyboard would start again from the top.
    if (wasElsewhere) focusOn(this.bar.node, "Model");
  }

  // Returns what is left to do once the result is drawn.
  fillFromResult(values) {
    const draft = this.form.replace(values);
    return () => {
      this.showTab(this.viewer.many ? "many" : "generate");
      if (draft) this.tell("", draft);
    };
  }

  restore(draft) {
    this.form.dropDraft(draft);
    this.review({ form: draft.values }, { isTyped: true });
  }

  open(id) {
    this.follower.follow(id, { fillsTheForm: true });
  }

  show(title, request) {
    return this.attempt(title, async () => {
      const answer = await request();
      answer.id ? this.open(answer.id) : this.review(answer);
      return answer.id;
    });
  }

  openFiles(files) {
    return this.show("The file could not be opened", async () => call("open_files", { uploads: await uploadAll(files) }));
  }

  setBeside(other) {
    return this.show("They could not be set side by side", () => call("beside", { id: this.follower.shown, other }));
  }

  async openCell({ row, repeat }) {
    this.test = this.follower.shown;
    this.cell = await this.show("The cell could not be opened", () => call("open_cell", { id: this.test, row, repeat }));
  }

  useExample(name, { isLive = this.given.examples_run } = {}) {
    return this.attempt("The example could not be opened", async () => {
      this.review(await call("example", { name }), { example: name, hasExamplesReply: true });
      if (isLive) await this.start("run");
      else this.follower.follow((await call("recording", { name })).id);
    });
  }

  // The address is cleared, so that a reload keeps the form, and the address never stands for an earlier case.
  async arrive() {
    const asked = new URL(location.href);
    const [linked, example] = ["case", "example"].map((name) => asked.searchParams.get(name));
    ["case", "example"].forEach((name) => asked.searchParams.delete(name));
    window.history.replaceState(null, "", asked);
    if (linked !== null || example !== null) this.follower.follow(null);
    if (linked !== null) await this.attempt("The link could not be opened", async () => this.review(await call("from_link", { case: linked })));
    else if (example !== null) await this.useExample(example, { isLive: false });
    else if (this.given.first_example && !this.follower.id && !this.form.state.isTyped) await this.showRecording(this.given.first_example);
    this.root.dataset.ready = "";
    this.follower.loop();
  }

  async showRecording(name) {
    await this.attempt("The example could not be opened", async () => {
      const { id } = await call("recording", { name });
      if (!this.follower.id) this.follower.follow(id);
    });
  }
}

function isShortcut(event) {
  return event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.defaultPrevented;
}

function welcome() {
  const symptom = (report, finds) => el("li", "", el("b", "", report), el("span", "", finds));
  return el(
    "section",
    "wb-card wb-welcome",
    el("h2", "", "Press Run to watch the model answer in each lane, side by side."),
    el("p", "", "The form works as it stands; the first run downloads a small model. To see a fault, choose one of the Examples. For a bug report, use Paste a report."),
    el(
      "ul",
      "",
      symptom("“It is worse after export”", "Add a lane with the other model, and star the good one."),
      symptom("“The answer is wrong”", "Press This reply is wrong, and say what you expected."),
      symptom("“It hangs”", "Two clocks tell a slow model from text that a streamer holds back."),
      symptom("“It only prints !!!!”", "Raw logits show NaN, a collapsed distribution or a loop."),
    ),
  );
}

async function begin(root) {
  for (;;) {
    try {
      const given = await call("arrive");
      root.replaceChildren();
      return new App(root, given).arrive();
    } catch (error) {
      if (!(error instanceof Unreachable)) return root.replaceChildren(el("p", "", error.message));
      root.replaceChildren(el("p", "", error.message));
      await new Promise((done) => setTimeout(done, RETRY_MS));
    }
  }
}

begin(element.firstElementChild);
