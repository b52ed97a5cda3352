// The result area: takes messages, and ties lanes, findings and inspector together.

class Viewer {
  // `ask` sends an action to whatever can run models. Without it, as in a report, no action is offered.
  constructor(root, ask) {
    const send = (action) => {
      if (root.dataset.busy === "true") return;
      this.asked = action.kind === "compare";
      ask(action);
    };
    this.ask = ask ? send : null;
    this.root = root;
    root.classList.add("wb");
    this.status = el("div", "wb-status");
    this.result = el("div", "wb-result", welcome());
    root.append(this.status, this.result);
    this.lanes = [];
    this.setColouring("logprob");
    this.listen();
  }

  apply(message) {
    if (message.start) this.start(message.start);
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
    if (message.lanes && this.pinned) this.inspect(this.hovered ?? this.pinned);
    this.drawSoon();
  }

  start({ lanes, about, environment }) {
    this.pinned = this.hovered = null;
    this.lanes = lanes.map((header) => new Lane(header, lanes, this.ask));
    this.conclusions = el("div", "wb-conclusions");
    this.references = el("div", "wb-conclusions");
    this.result.classList.remove("wb-compared", "wb-with-ends");
    this.findings = new Findings((finding) => this.jumpTo(finding), this.ask);
    this.inspector = new Inspector(() => this.pin(null), this.ask);
    const grid = el("div", "wb-lanes", ...this.lanes.map((lane) => lane.node));
    const footer = el("p", "wb-aside", environment.join(" · "));
    this.result.replaceChildren(el("p", "wb-about", ...withCode(about ?? "")), this.findings.node, this.conclusions, this.toolbar(), grid, this.inspector.node, this.references, this.inspector.tip, footer);
    this.setColouring(this.root.dataset.colouring);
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

  setStatus({ progress, refusal, notice }) {
    const earlier = (progress || refusal || notice) && this.lanes.length > 0 && !(progress ?? refusal)?.of_this_run;
    this.result.classList.toggle("wb-earlier", Boolean(earlier));
    const aside = earlier && el("p", "wb-aside", "What is below is the earlier result.");
    if (notice) this.result.querySelector(".wb-welcome")?.remove();
    let card = null;
    if (refusal) {
      card = el("section", "wb-card wb-verdict", el("h2", "", refusal.title), el("p", "", ...withCode(refusal.text)), aside);
      if (refusal.ticket) card.append(actionButton("Send it and go on", () => this.ask({ kind: "approve", ticket: refusal.ticket })));
      card.dataset.tone = refusal.ticket ? "warning" : "error";
      card.setAttribute("role", "alert");
    } else if (progress || notice) {
      const bar = progress && el("progress");
      if (progress && progress.fraction !== null) bar.value = progress.fraction;
      card = el("section", "wb-card wb-progress", el("span", "", notice ?? `${progress.message}…`), bar);
      card.setAttribute("role", "status");
    }
    // Progress after the lanes have ended floats, so that it does not push them about.
    this.status.classList.toggle("wb-floating", Boolean(progress?.of_this_run));
    this.status.replaceChildren(...(card ? [card] : []));
    if (refusal) card.scrollIntoView({ block: "nearest" });
  }

  toolbar() {
    const choices = Object.keys(HEATMAPS).map((measure) => {
      const button = el("button", "wb-button", measure);
      button.dataset.colours = measure;
      button.addEventListener("click", () => this.setColouring(measure));
      return button;
    });
    return el("div", "wb-toolbar", el("span", "wb-key", "Colour text by", ...choices), ...legend());
  }

  setColouring(measure) {
    this.root.dataset.colouring = measure;
    for (const button of this.root.querySelectorAll("[data-colours]")) {
      button.setAttribute("aria-pressed", button.dataset.colours === measure);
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
    root.addEventListener("mousemove", (event) => {
      const before = this.hovered;
      this.hovered = this.tokenUnder(event);
      // Redrawing under a still pointer would take the alternative from under its click.
      if ((this.hovered || before) && (this.hovered ?? this.pinned)) this.inspect(this.hovered ?? this.pinned);
      this.inspector?.tipAt(event, this.hovered);
    });
    root.addEventListener("mouseleave", (event) => this.inspector?.tipAt(event, null));
    root.addEventListener("click", (event) => {
      const token = this.tokenUnder(event);
      if (token) this.pin(token);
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
    return lane && index !== undefined ? { lane, index: Number(index) } : null;
  }

  inspect({ lane, index }) {
    this.lanes.forEach((each) => each.point(each === lane ? index : null));
    this.inspector.show(lane, index);
  }

  pin(token) {
    [this.pinned, this.hovered] = [token, null];
    this.inspector.node.classList.toggle("wb-pinned", Boolean(token));
    this.inspector.tip.hidden = true;
    if (token) {
      this.inspect(token);
      token.lane.reply.reveal(token.index);
      token.lane.reply.node.focus({ preventScroll: true });
      // The inspector now sticks to the bottom of the window, and must not cover the heatmaps.
      token.lane.main.style.scrollMarginBottom = `${this.inspector.node.offsetHeight + 16}px`;
      token.lane.main.scrollIntoView({ block: "nearest" });
    } else {
      this.lanes.forEach((lane) => lane.point(null));
      this.lanes.forEach((lane) => lane.reply.highlight(0, 0));
      this.inspector.clear();
    }
  }

  jumpTo({ lane: name, start, end }) {
    const lane = this.lanes.find((each) => each.name === name);
    this.pin(lane && start !== null && start < lane.length ? { lane, index: start } : null);
    this.lanes.forEach((each) => each.reply.highlight(...(each === lane && start !== null ? [start, end] : [0, 0])));
    lane?.main.scrollIntoView({ block: "nearest" });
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

function welcome() {
  const symptom = (report, finds) => el("li", "", el("b", "", report), el("span", "", finds));
  return el(
    "section",
    "wb-card wb-welcome",
    el("h2", "", "Press Run to watch the model answer under each system prompt, side by side."),
    el(
      "p",
      "",
      "The form works as it stands; the first run downloads a small model. To see a fault, press an example at the top. " +
        "For a bug report, use Paste a report, or put in its model, adapter and prompt. Every token is checked as it comes:",
    ),
    el(
      "ul",
      "",
      symptom("“It hangs”", "Two clocks tell a slow model from text that a streamer holds back."),
      symptom("“Can't decode byte 0xe7”", "Each token's true bytes tell a split character from invalid UTF-8."),
      symptom("“It is worse after export”", "A reference lane shows the first stage that differs, and what that does."),
      symptom("“It only prints !!!!”", "Raw logits show NaN, a collapsed distribution or a loop."),
    ),
  );
}
