// A test's or a scan's results: the summary, where the faults gather, and the grid of prompts by lanes or files.

const ROWS_AT_ONCE = 100;

class ManyRows {
  // `open` is given a cell's place. Without it, as in a report, cells only show their text.
  constructor(open) {
    this.open = open;
    this.summary = el("section", "wb-card wb-verdict wb-many");
    this.bands = el("div", "wb-card wb-bands");
    [this.head, this.body, this.note] = [el("thead"), el("tbody"), el("span", "wb-aside")];
    this.onlyFailing = Object.assign(el("input"), { type: "checkbox", onchange: () => this.drawGrid() });
    this.more = button("Show more rows", () => this.drawGrid((this.listed += ROWS_AT_ONCE)));
    const tools = el("div", "wb-toolbar", el("label", "wb-key", this.onlyFailing, "Only rows that fail"), this.note);
    this.gridCard = el("section", "wb-card wb-grid", tools, el("div", "", el("table", "", this.head, this.body)), this.more);
    this.details = el("div", "wb-part", this.gridCard, this.bands);
    this.listed = ROWS_AT_ONCE;
    this.drawn = new Map();
  }

  update(results) {
    const { verdict, progress, sentences, counts, sources, notes, bands, columns } = (this.results = results);
    toned(this.summary, verdict.tone).replaceChildren(
      el("h2", "", `${MARKS[verdict.tone]} ${verdict.text}`),
      ...(progress ? [progressLine(...progress)] : []),
      ...sentences.map((sentence) => el("p", "", sentence)),
      el("ul", "wb-counts", ...counts.map((count) => countItem(count, results.unit))),
      el("ul", "wb-sources", ...sources.map(sourceItem)),
      ...notes.map((note) => el("p", "wb-aside", ...withCode(note))),
    );
    const highest = Math.max(...Object.values(bands).flatMap((each) => each.map(({ rate }) => rate)), 1e-9);
    this.bands.replaceChildren(...Object.entries(bands).map(([title, each]) => bandChart(title, each, highest)));
    this.head.replaceChildren(el("tr", "", ...["row", "prompt", ...columns].map((name) => el("th", "", name))));
    setText(this.note, results.grid_note);
    this.gridCard.hidden = !results.rows.length;
    this.drawGrid();
  }

  // A row that has not changed keeps its element, so that a click on it survives the next update.
  drawGrid() {
    const fails = (row) => row.cells.flat().some(({ tone }) => tone !== "healthy");
    const rows = this.results.rows.filter((row) => !this.onlyFailing.checked || fails(row));
    const keys = rows.slice(0, this.listed).map((row) => JSON.stringify(row));
    this.drawn = new Map(keys.map((key, at) => [key, this.drawn.get(key) ?? this.gridRow(rows[at])]));
    const nodes = [...this.drawn.values()];
    nodes.forEach((node, at) => {
      const there = this.body.children[at];
      if (there !== node) there ? there.replaceWith(node) : this.body.append(node);
    });
    while (this.body.children.length > nodes.length) this.body.lastChild.remove();
    this.more.hidden = rows.length <= this.listed;
  }

  gridRow({ label, prompt, cells }) {
    const columns = cells.map((repeats) => el("td", "", ...(repeats.length ? repeats.map((cell) => this.gridCell(cell, repeats.length > 1)) : ["…"])));
    return el("tr", "", el("td", "wb-aside", label), el("td", "", prompt), ...columns);
  }

  gridCell({ tone, label, text, message, place }, isBrief) {
    const cell = toned(button(el("b", "", isBrief ? MARKS[tone] : `${MARKS[tone]} ${label}`), () => this.open(place), "wb-cell"), tone);
    if (!isBrief) cell.append(el("code", "", text));
    Object.assign(cell, { disabled: !this.open, title: isBrief ? `${label}: ${text}\n${message}` : message });
    cell.classList.toggle("wb-brief", isBrief);
    cell.dataset.cell = tone === "healthy" ? "passed" : "failed";
    return cell;
  }
}

function progressLine(done, all, secondsLeft) {
  const left = secondsLeft < 90 ? `${Math.ceil(secondsLeft)} s` : `${Math.round(secondsLeft / 60)} min`;
  const words = `${done.toLocaleString("en")} of ${counted(all, "cell")}${secondsLeft === null ? "" : `, about ${left} left`}`;
  return el("p", "wb-progress", el("span", "", words), Object.assign(el("progress"), { max: all, value: done }));
}

function share(rate) {
  return rate ? percent(Math.log(rate)) : "0%";
}

function countItem({ code, severity, rows, rate, example }, unit) {
  const item = el("li", "", el("code", "", code), el("span", "", `${counted(rows, unit.slice(0, -1))} (${share(rate)})`), el("p", "wb-aside", example));
  item.dataset.fault = code;
  return toned(item, severity);
}

function sourceItem({ name, about, notes, problems }) {
  const lines = [...notes.map((line) => el("p", "", ...withCode(line))), ...problems.map((line) => el("p", "wb-problem", line))];
  return el("li", "", el("b", "", name), " ", ...withCode(about), ...lines);
}

function bandChart(title, bands, highest) {
  const rows = bands.flatMap(({ label, rows: all, faulty, rate }) => {
    const bar = el("span", "wb-bar");
    bar.style.width = `${(100 * rate) / highest}%`;
    return [el("span", "", label), el("span", "", bar), el("span", "wb-aside", `${faulty.toLocaleString("en")} of ${all.toLocaleString("en")}`)];
  });
  return el("figure", "", el("figcaption", "", `Faults by ${title}`), el("div", "", ...rows));
}
