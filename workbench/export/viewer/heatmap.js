// One row of a lane's heatmaps. Where tokens outnumber pixels, a cell shows its worst token.

const FAINTEST = 0.1;
const NARROWEST_CELL_PX = 2;

function tile(context, background, ink, strokes) {
  const size = Math.round(6 * devicePixelRatio);
  const canvas = Object.assign(document.createElement("canvas"), { width: size, height: size });
  const pen = canvas.getContext("2d");
  pen.fillStyle = background;
  pen.fillRect(0, 0, size, size);
  pen.scale(size, size);
  pen.strokeStyle = ink;
  pen.lineWidth = 0.22;
  pen.stroke(new Path2D(strokes));
  return context.createPattern(canvas, "repeat");
}

const PAINTS_BY_THEME = new Map();

function paintsFor(context) {
  const style = getComputedStyle(context.canvas);
  const colour = (name) => style.getPropertyValue(`--wb-${name}`);
  const theme = `${colour("card")} ${devicePixelRatio}`;
  if (!PAINTS_BY_THEME.has(theme)) PAINTS_BY_THEME.set(theme, mixPaints(context, colour));
  return PAINTS_BY_THEME.get(theme);
}

function mixPaints(context, colour) {
  const stripes = "M-1 1L1 -1M0 1L1 0M0 2L2 0";
  return {
    logprob: colour("logprob"),
    bytes: colour("bytes"),
    timing: colour("timing"),
    gap: colour("gap"),
    ink: colour("ink"),
    plain: colour("plain"),
    never: colour("never"),
    nan: tile(context, colour("error"), colour("card"), stripes),
    invalid: tile(context, colour("error"), colour("ink"), "M0 0.5H1"),
    unobserved: tile(context, colour("card"), colour("never"), "M0.35 0.5H0.6"),
  };
}

function sharpContext(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  // Setting a size makes the next canvas wait for a layout of the whole page.
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, width, height);
  context.globalAlpha = 1;
  return context;
}

class HeatmapRow {
  constructor(lane, name) {
    this.lane = lane;
    this.name = name;
    this.cellOf = ROWS[name];
    this.badness = [];
    this.settled = 0;
    this.canvas = el("canvas");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", `${name} of each token`);
    this.cursor = el("span", "wb-cursor");
    this.cursor.hidden = true;
    this.strip = el("div", "wb-strip", this.canvas, this.cursor);
    this.strip.dataset.row = name;
    this.node = el("div", "wb-row", Object.assign(el("span", "wb-row-name", name), { title: ROW_MEANINGS[name] }), this.strip);
    this.worst = [];
  }

  // Only tokens whose cell can still change are weighed again: text not yet shown, and bytes found invalid later.
  weigh() {
    const { lane, name } = this;
    if (name === "bytes" && this.invalid !== lane.invalid) [this.invalid, this.settled] = [lane.invalid, 0];
    const late = { gap: lane.gaps, end: lane.ends }[name];
    if (this.late !== late) [this.late, this.settled] = [late, 0];
    for (let index = this.settled; index < lane.length; index++) {
      this.badness[index] = this.cellOf(lane, index).badness;
      if (index === this.settled && (name !== "shown" || lane.shown.has(index))) this.settled++;
    }
  }

  draw() {
    this.weigh();
    const { canvas, lane, badness } = this;
    const cells = Math.min(lane.length, Math.floor(canvas.clientWidth / NARROWEST_CELL_PX));
    const context = sharpContext(canvas);
    const paints = paintsFor(context);
    const edge = (cell) => Math.round((cell * canvas.width) / cells);
    const firstToken = (cell) => Math.floor((cell * lane.length) / cells);
    this.worst = [];
    for (let cell = 0; cell < cells; cell++) {
      let worst = firstToken(cell);
      for (let index = worst + 1, end = firstToken(cell + 1); index < end; index++) {
        if (badness[index] > badness[worst]) worst = index;
      }
      const shown = this.cellOf(lane, worst);
      this.worst.push(worst);
      context.globalAlpha = shown.level === undefined ? 1 : FAINTEST + (1 - FAINTEST) * shown.level;
      context.fillStyle = paints[shown.paint];
      context.fillRect(edge(cell), 0, edge(cell + 1) - edge(cell), canvas.height);
    }
  }

  tokenAt(clientX) {
    const box = this.canvas.getBoundingClientRect();
    const cell = Math.floor(((clientX - box.left) / box.width) * this.worst.length);
    return this.worst[Math.max(0, Math.min(cell, this.worst.length - 1))];
  }

  point(index) {
    this.cursor.hidden = index === null;
    if (index !== null) placeOver(this.cursor, index, index + 1, this.lane.length);
  }
}

function placeOver(node, start, end, length) {
  node.style.left = `${(100 * start) / length}%`;
  node.style.width = `${(100 * (end - start)) / length}%`;
}
