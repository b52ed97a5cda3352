// The result area: takes messages, and ties lanes, findings and inspector together.

class Viewer {
  // `ask` sends an action to whatever can run models. Without it, as in a report, no action is offered.
  // `arrange` puts the lanes into the grid, for a page that has more to put there.
  constructor(root, ask, arrange = (grid, lanes) => grid.replaceChildren(...lanes.map((lane) => lane.node))) {
    const send = (action) => {
      if (root.dataset.busy === "true" && action.kind !== "cell") return;
      this.asked = action.kind === "compare";
      ask(action);
    };
    this.ask = ask ? send : null;
    this.root = root;
    this.arrange = () => arrange(this.grid, this.lanes);
    root.classList.add("wb", "wb-viewer");
    this.status = el("div", "wb-status");
    [this.above, this.below] = [el("div", "wb-part"), el("div", "wb-part")];
    this.grid = el("div", "wb-lanes");
    this.inspector = new Inspector(() => this.pin(null), this.ask);
    this.result = el("div", "wb-result", this.above, el("div", "wb-lane-row", this.grid), this.below);
    root.append(this.status, this.result, this.inspector.node);
    this.lanes = [];
    this.setColouring("logprob");
    this.listen();
  }

  clear() {
    this.pin(null);
    [this.lanes, this.many] = [[], null];
    this.result.className = "wb-result";
    [this.status, this.above, this.below].forEach((part) => part.replaceChildren());
    this.arrange();
  }

  apply(message) {
    if (message.start) this.start(message.start);
    if (message.results) this.showResults(message.results);
    if (message.banner) return this.above.prepend(el("p", "wb-card wb-banner", message.banner));
    if ("busy" in message) {
      this.root.dataset.busy = message.busy;
      if (!message.busy) this.status.querySelector(".wb-progress:has(progress)")?.remove();
      return;
    }
    // An experiment's outcome is no reason to take down the line about the next one.
    if (!message.diagnoses?.some(({ state }) => state === "running")) this.setStatus(message);
    message.lanes?.forEach((news, index) => this.lanes[index].update(news));
    if (message.lanes?.some(({ against }) => against)) {
      this.references.replaceChildren(...this.lanes.map((lane) => lane.card).filter(Boolean));
      this.findings.stages.replaceChildren(...this.lanes.map((lane) => lane.stageChips).filter(Boolean));
      this.lanes.forEach((lane) => lane.addRow("gap"));
      this.result.classList.add("wb-compared");
    }
    if (message.lanes?.some(({ training }) => training?.ends.length)) {
      this.lanes.forEach((lane) => lane.addRow("end"));
      this.result.classList.add("wb-with-ends");
    }
    if (message.lanes) this.result.classList.toggle("wb-audited", this.lanes.some((lane) => lane.finish === "audited"));
    if (message.verdict) this.findings.setVerdict(message.verdict);
    if (message.findings) {
      this.findings.setFindings(message.findings);
      this.lanes.forEach((lane) => lane.setFindings(message.findings));
    }
    if (message.diagnoses) this.conclude(message);
    if (message.lanes && this.pinned) this.inspect(this.pinned);
    this.drawSoon();
  }

  start({ lanes, about, environment }) {
    this.clear();
    this.lanes = lanes.map((header) => new Lane(header, lanes, this.ask));
    this.conclusions = el("div", "wb-conclusions");
    this.references = el("div", "wb-conclusions");
    this.findings = new Findings((finding) => this.jumpTo(finding), this.ask);
    this.above.append(el("p", "wb-about", ...withCode(about ?? "")), this.findings.node, this.conclusions);
    this.below.append(this.toolbar(), this.references, el("p", "wb-aside", environment.join(" · ")));
    this.arrange();
    this.setColouring(this.root.dataset.colouring);
  }

  showResults(results) {
    if (!this.many) {
      this.clear();
      this.many = new ManyRows(this.ask && ((place) => this.ask({ kind: "cell", ...place })));
      this.above.append(this.many.summary, this.many.details);
    }
    this.many.update(results);
  }

  conclude({ diagnoses, comparisons }) {
    const inspect = (lane, start) => this.jumpTo({ lane, start, end: start + 1 });
    this.conclusions.replaceChildren(
      ...diagnoses.map((diagnosis) => diagnosisCard(diagnosis, this.ask)),
      ...comparisons.map((comparison) => comparisonCard(comparison, inspect)),
    );
    this.findings.markDiagnosed(diagnoses);
    if (this.asked) this.conclusions.lastElementChild?.scrollIntoView({ block: "nearest" });
    this.asked = false;
  }

  setStatus({ progress, refusal, notice, offer }) {
    const earlier = (progress || refusal) && this.above.children.length > 0 && !(progress ?? refusal).of_this_run;
    this.result.classList.toggle("wb-earlier", Boolean(earlier));
    const aside = earlier && el("p", "wb-aside", "What is below is the earlier result.");
    let card = null;
    if (refusal) {
      card = el("section", "wb-card wb-verdict", el("h2", "", refusal.title), el("p", "", ...withCode(refusal.text)), aside);
      if (offer) card.append(el("p", "", offer));
      card.dataset.tone = offer ? "warning" : "error";
      card.setAttribute("role", "alert");
    } else if (progress || notice) {
      const bar = progress && el("progress");
      if (progress && progress.fraction !== null) bar.value = progress.fraction;
      card = el("section", "wb-card wb-progress", el("span", "", ...withCode(notice ?? `${progress.message}…`)), bar, offer);
      card.setAttribute("role", "status");
    }
    // Progress after the lanes have ended floats, so that it does not push them about.
    this.status.classList.toggle("wb-floating", Boolean(progress?.of_this_run));
    this.status.replaceChildren(...(card ? [card] : []));
    if (refusal) card.scrollIntoView({ block: "nearest" });
  }

  toolbar() {
    const choices = Object.keys(HEATMAPS).map((measure) => {
      const choice = button(measure, () => this.setColouring(measure));
      choice.dataset.colours = measure;
      return choice;
    });
    return el("div", "wb-toolbar", el("span", "wb-key", "Colour text by", ...choices), ...legend());
  }

  setColouring(measure) {
    this.root.dataset.colouring = measure;
    for (const choice of this.root.querySelectorAll("[data-colours]")) {
      choice.setAttribute("aria-pressed", choice.dataset.colours === measure);
    }
  }

  drawSoon({ everything = false } = {}) {
    if (everything) this.lanes.forEach((lane) => (lane.stale = true));
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.lanes.filter((lane) => lane.stale).forEach((lane) => lane.draw());
    });
  }

  listen() {
    const { root } = this;
    // A pinned token keeps the inspector still, so that its alternatives can be reached.
    const hover = (token) => this.pinned || this.inspect(token);
    root.addEventListener("mousemove", (event) => hover(this.tokenUnder(event)));
    root.addEventListener("mouseleave", () => hover(null));
    root.addEventListener("click", (event) => {
      const token = this.tokenUnder(event);
      if (token || !event.target.closest("button, .wb-inspector, .wb-differences, .wb-reply")) this.pin(token);
    });
    root.addEventListener("keydown", (event) => this.step(event));
    const redraw = () => this.drawSoon({ everything: true });
    new ResizeObserver(redraw).observe(root);
    new MutationObserver(redraw).observe(document.body, { attributeFilter: ["class"] });
  }

  tokenUnder({ target, clientX }) {
    const lane = this.lanes.find((each) => each.node.contains(target));
    const row = lane?.rows.find((each) => each.strip.contains(target));
    const index = row ? row.tokenAt(clientX) : target.dataset?.token;
    return lane && index !== undefined ? { lane, index: Number(index), row } : null;
  }

  inspect(token) {
    const { lane, index, row } = token ?? {};
    this.lanes.forEach((each) => each.point(each === lane ? index : null));
    this.inspector.node.hidden = !token;
    if (!token) return;
    this.inspector.show(lane, index);
    this.inspector.placeBy(row ? lane.rows.at(-1).cursor : lane.reply.spans[index], !row);
  }

  pin(token) {
    this.pinned = token;
    this.inspector.node.classList.toggle("wb-pinned", Boolean(token));
    if (token) {
      token.lane.reply.reveal(token.index);
      token.lane.reply.node.focus({ preventScroll: true });
      token.lane.main.scrollIntoView({ block: "nearest" });
    } else {
      this.lanes.forEach((lane) => lane.reply.highlight(0, 0));
    }
    this.inspect(token);
  }

  jumpTo({ lane: name, start, end }) {
    const lane = this.lanes.find((each) => each.name === name);
    this.pin(lane && start !== null && start < lane.length ? { lane, index: start } : null);
    this.lanes.forEach((each) => each.reply.highlight(...(each === lane && start !== null ? [start, end] : [0, 0])));
    if (!this.pinned) lane?.main.scrollIntoView({ block: "nearest" });
  }

  step(event) {
    const focused = this.lanes.find((lane) => lane.reply.node === event.target);
    if (event.key === "Escape" && this.pinned) this.pin(null);
    if (!focused?.length || event.altKey || event.ctrlKey || event.metaKey) return;
    const index = this.pinned?.lane === focused ? this.pinned.index : -1;
    const filled = this.lanes.filter((lane) => lane.length);
    const beside = (by) => filled[filled.indexOf(focused) + by] ?? focused;
    const move = {
      ArrowLeft: [focused, index - 1],
      ArrowRight: [focused, index + 1],
      ArrowUp: [beside(-1), index],
      ArrowDown: [beside(1), index],
      Home: [focused, 0],
      End: [focused, Infinity],
    }[event.key];
    if (!move) return;
    event.preventDefault();
    const [lane, wanted] = move;
    this.pin({ lane, index: Math.max(0, Math.min(wanted, lane.length - 1)) });
  }
}
