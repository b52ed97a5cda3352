// One lane: its tokens, and the card that shows them.

const HEATMAPS = { logprob: ["logprob"], bytes: ["bytes"], timing: ["made", "shown"] };

class Lane {
  constructor(header, all, ask) {
    this.name = header.name;
    this.forced = header.forced;
    this.served = header.served;
    this.tokens = { id: [] };
    this.names = new Map();
    this.shown = new Map();
    this.invalid = new Set();
    this.faults = [];
    this.finish = null;
    this.rows = [];
    this.reply = new Reply(this);
    this.badge = el("span", "wb-badge");
    this.facts = el("div", "wb-facts");
    this.marks = el("div", "wb-marks");
    this.axisEnd = el("span");
    this.asides = el("p", "wb-aside");
    this.audit = el("p", "wb-audit");
    const rows = header.settings.flatMap(([name, value, source]) => [el("dt", "", name), el("dd", "", value), el("dd", "wb-source", source)]);
    const settings = el("dl", "wb-settings", ...rows);
    this.settings = el("details", "wb-prompt", el("summary", "", `${header.served ? "request" : "audit"} and settings in effect`), this.audit, settings);
    this.below = el("div", "wb-below", this.settings, compareButtons(header, all, ask));
    this.main = el(
      "div",
      "wb-lane-main",
      el("header", "", el("h3", "", header.name), this.badge),
      this.facts,
      (this.prompt = promptFold(header)),
      this.asides,
      this.reply.node,
      (this.calls = el("div", "wb-calls")),
      this.heatmaps(),
    );
    this.node = el("section", "wb-card wb-lane", this.main, this.below);
    this.node.dataset.lane = header.name;
  }

  heatmaps() {
    const maps = Object.entries(HEATMAPS).map(([measure, names]) => this.heatmap(measure, names));
    this.axis = el("div", "wb-axis", el("span", "", "0"), el("span", "", "token"), this.axisEnd);
    return el("div", "wb-heatmaps", this.marks, ...maps, this.axis);
  }

  heatmap(measure, names) {
    const rows = names.map((name) => new HeatmapRow(this, name));
    this.rows.push(...rows);
    const map = el("div", "wb-heatmap", ...rows.map((row) => row.node));
    map.dataset.heatmap = measure;
    return map;
  }

  // Every lane gets a row that any lane needs, so that the heatmaps stay level.
  addRow(name) {
    if (this.rows.some((row) => row.name === name)) return;
    this.axis.before(this.heatmap(name, [name]));
    this.stale = true;
  }

  get length() {
    return this.tokens.id.length;
  }

  isBroken(index) {
    return this.tokens.nonfinite[index] > 0 && this.tokens.logprob[index] === null;
  }

  kind(index) {
    return this.invalid.has(index) ? INVALID : this.tokens.kind[index];
  }

  stepMs(index) {
    const made = this.tokens.made_ms;
    return index && made[index] !== null && made[index - 1] !== null ? made[index] - made[index - 1] : null;
  }

  // While the lane runs, text that is not out yet has waited until now.
  heldMs(index) {
    const made = this.tokens.made_ms;
    const until = this.shown.get(index)?.ms ?? (this.finish ? null : made.at(-1));
    return until === null || made[index] === null ? null : until - made[index];
  }

  update(news) {
    const grew = news.tokens.id.length > 0;
    this.stale ||= grew || news.finish !== this.finish || Boolean(news.invalid);
    this.streamed = this.length > 0 && grew;
    for (const [name, values] of Object.entries(news.tokens)) {
      const column = (this.tokens[name] ??= []);
      for (const value of values) column.push(value);
    }
    for (const [id, name] of Object.entries(news.names)) this.names.set(Number(id), name);
    for (const [index, ms, at] of news.shown) this.shown.set(index, { ms, at });
    this.finish = news.finish;
    this.node.dataset.finish = news.finish ?? "running";
    this.reply.grow();
    const first = this.length - news.tokens.id.length;
    if (news.parts) this.tokens.part = news.parts;
    for (let index = news.parts ? 0 : first; index < this.length; index++) this.reply.paintPart(index);
    if (news.calls.join() !== this.calls.dataset.shown) {
      this.calls.dataset.shown = news.calls.join();
      this.calls.replaceChildren(...news.calls.map((call) => el("p", "", el("span", "wb-aside", "tool call "), el("code", "", call))));
    }
    if (news.header) this.prompt.replaceWith((this.prompt = promptFold(news.header)));
    for (const [index] of news.shown) this.reply.paintTime(index);
    if (news.invalid) {
      this.invalid = new Set(news.invalid);
      news.invalid.forEach((index) => this.reply.paintBytes(index));
    }
    if (news.against) {
      this.gaps = news.against.gaps;
      this.card = news.against.rows.length > 0 ? referenceCard(this.name, news.against) : null;
      this.stageChips = this.card && stageChips(this.name, news.against, this.card);
      this.node.dataset.compared = news.against.reference;
      this.stale = true;
    }
    if (news.training) {
      const { formats, ends } = news.training;
      if (ends.length) [this.ends, this.node.dataset.ends, this.stale] = [ends, "", true];
      if (formats.length) this.below.prepend(formatsTable(formats));
    }
    if (news.peaks) {
      this.peaks = new PeaksMap(news.peaks);
      this.below.prepend(this.peaks.node);
      this.stale = true;
    }
    if (news.finish === "audited") this.settings.open = true;
    setText(this.audit, news.audit.join("\n"));
    setText(this.asides, news.asides.join(" "));
    this.badge.dataset.tone = news.verdict.tone;
    setText(this.badge, `${MARKS[news.verdict.tone]} ${news.verdict.text}`);
    setText(this.facts, news.facts.map((fact) => fact.replaceAll(" ", "\u00a0")).join(" · "));
    setText(this.axisEnd, this.length.toLocaleString("en"));
  }

  setFindings(findings) {
    this.findings = findings.filter((finding) => finding.lane === this.name && finding.start !== null);
    this.faults = this.findings.filter((finding) => finding.severity !== "note");
    this.reply.markFaults(this.faults);
    this.stale = true;
  }

  draw() {
    this.stale = false;
    this.rows.forEach((row) => row.draw());
    this.peaks?.draw();
    this.marks.replaceChildren(
      ...this.faults.map(({ start, end, severity, code }) => {
        const mark = el("span", "wb-mark", MARKS[severity]);
        mark.dataset.tone = severity;
        mark.title = code;
        placeOver(mark, start, end, this.length);
        return mark;
      }),
    );
    if (this.streamed) this.reply.follow();
    this.streamed = false;
  }

  point(index) {
    this.reply.point(index);
    this.rows.forEach((row) => row.point(index));
  }
}

function compareButtons(header, all, ask) {
  const compare = (label, under) => actionButton(label, () => ask({ kind: "compare", lane: header.name, under }));
  const others = all.filter((other) => other !== header && other.has_model && !other.served).map(({ name }) => compare(name, name));
  const buttons = [...(header.has_adapter ? [compare("the base model", null)] : []), ...others];
  return ask && header.has_model && buttons.length > 0 && el("div", "wb-compare", el("span", "wb-aside", "Compare with"), ...buttons);
}

function formatsTable(formats) {
  const row = (tag) => (cells) => el("tr", "", ...cells.map((cell) => el(tag, "", cell)));
  return el("table", "wb-formats", row("th")(["Loss on the training rows, by format", "tuned", "base"]), ...formats.map(row("td")));
}

function promptFold(header) {
  const words = header.summary.flatMap(([word, changed]) => [changed ? el("mark", "", word) : word, " "]);
  const fold = el("details", "wb-prompt", el("summary", "", "prompt · ", ...words));
  // A prompt can be far longer than the reply, so its tokens are built when first asked for.
  fold.addEventListener("toggle", () => fold.append(...promptDetails(header)), { once: true });
  return fold;
}

function promptDetails({ prompt }) {
  if (!prompt.texts.length) return [el("p", "wb-aside", "The prompt's tokens were not observed.")];
  const [changed, gaps] = [new Set(prompt.changed), new Set(prompt.gaps)];
  const box = el("div", "wb-prompt-tokens");
  for (let index = 0; index <= prompt.texts.length; index++) {
    if (gaps.has(index)) box.append(Object.assign(el("mark", "wb-gap"), { title: "The first lane has more here" }));
    if (index === prompt.texts.length) break;
    const token = el(changed.has(index) ? "mark" : "span", "", prompt.texts[index].replaceAll("\n", "↵\n"));
    if (index < prompt.ids.length) token.title = `id ${prompt.ids[index]}`;
    box.append(token);
  }
  const marked = changed.size || gaps.size ? "; the difference from the first lane is marked" : "";
  return [
    el("p", "wb-aside", `As the model saw it: ${prompt.texts.length.toLocaleString("en")} tokens${marked}.`),
    box,
  ];
}
