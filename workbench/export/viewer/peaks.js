// Inside the model: the peak of each layer at each position, against float16's limit.

const FLOAT16_MAX = 65504;
const PEAK_FLOOR = 10;

class PeaksMap {
  constructor(peaks) {
    this.peaks = peaks;
    this.canvas = el("canvas");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", `Peak of each layer at each token: ${peaks.summary}`);
    this.canvas.style.height = `${Math.min(Math.max(peaks.layers.length * 4, 48), 180)}px`;
    this.readout = el("p", "wb-aside", peaks.summary);
    const layers = el("div", "wb-layers", el("span", "", `layer ${peaks.layers.length - 1}`), el("span", "", "layer 0"));
    this.node = el(
      "details",
      "wb-prompt wb-peaks",
      el("summary", "", `inside · ${peaks.summary}`),
      el("div", "wb-row", layers, this.canvas),
      el("div", "wb-axis", el("span", "", "prompt"), el("span", "", "reply, after the line")),
      el(
        "div",
        "wb-toolbar",
        legendKey(String(PEAK_FLOOR), swatch("timing"), "65,504"),
        legendKey(swatch("invalid"), "past float16"),
        legendKey(swatch("nan"), "NaN or ∞"),
      ),
      this.readout,
    );
    this.node.open = peaks.alarming;
    this.node.addEventListener("toggle", () => this.draw());
    this.canvas.addEventListener("mousemove", (event) => this.read(event));
    this.canvas.addEventListener("mouseleave", () => setText(this.readout, peaks.summary));
  }

  draw() {
    if (!this.node.open) return;
    const { canvas, peaks } = this;
    const context = sharpContext(canvas);
    const paints = paintsFor(context);
    const [rows, columns] = [peaks.cells.length, peaks.cells[0].length];
    const x = (column) => Math.round((column * canvas.width) / columns);
    const y = (layer) => Math.round(((rows - layer) * canvas.height) / rows);
    peaks.cells.forEach((cells, layer) =>
      cells.forEach(([value], column) => {
        const along = Math.log(Math.max(value, PEAK_FLOOR) / PEAK_FLOOR) / Math.log(FLOAT16_MAX / PEAK_FLOOR);
        const paint = value === null ? "nan" : value > FLOAT16_MAX ? "invalid" : "timing";
        context.globalAlpha = paint === "timing" ? FAINTEST + (1 - FAINTEST) * along ** 2 : 1;
        context.fillStyle = paints[paint];
        context.fillRect(x(column), y(layer + 1), Math.max(x(column + 1) - x(column), 1), y(layer) - y(layer + 1));
      }),
    );
    context.globalAlpha = 1;
    context.fillStyle = paints.ink;
    context.fillRect(Math.min(x(peaks.prompt_length / peaks.stride), canvas.width - 1), 0, 1, canvas.height);
  }

  read({ clientX, clientY }) {
    const { cells, layers, modules, prompt_length: promptLength } = this.peaks;
    const box = this.canvas.getBoundingClientRect();
    const pick = (share, count) => Math.max(0, Math.min(Math.floor(share * count), count - 1));
    const layer = pick((box.bottom - clientY) / box.height, cells.length);
    const [value, module, position] = cells[layer][pick((clientX - box.left) / box.width, cells[layer].length)];
    const place = position < promptLength ? `prompt token ${position}` : `token ${position - promptLength}`;
    const size = value === null ? "NaN or ∞" : value.toLocaleString("en", { maximumSignificantDigits: 3 });
    setText(this.readout, `${size} in ${layers[layer]}${modules[module]}, at ${place}`);
  }
}
