// A lane against its reference: the stages, the gap by position, and the weights' errors.

const STAGE_TONES = { matters: "error", different: "warning", "not tested": "warning", harmless: "healthy", same: "healthy", "not observed": "open" };
// A relative error of 1 is a tensor with nothing in common, and bfloat16 makes about 0.002.
const LEAST_ERROR = 1e-4;

// The worst state of each stage, for the verdict. A click leads to the details.
function stageChips(lane, against, card) {
  const order = Object.keys(STAGE_TONES);
  const worst = new Map();
  let stage = "";
  for (const [name, state] of against.rows) {
    stage = name || stage;
    if (!worst.has(stage) || order.indexOf(state) < order.indexOf(worst.get(stage))) worst.set(stage, state);
  }
  const chips = [...worst].map(([name, state]) => {
    const label = `${MARKS[STAGE_TONES[state]]} ${name}${state === "same" ? "" : `: ${state}`}`;
    return toned(button(label, () => card.scrollIntoView({ block: "center" }), "wb-stage"), STAGE_TONES[state]);
  });
  return el("div", "wb-stage-row", el("span", "wb-aside", `${lane} against ${against.reference}`), ...chips);
}

function referenceCard(lane, against) {
  const rows = against.rows.flatMap(([stage, state, text, good, bad]) => {
    const badge = el("span", "wb-badge", `${MARKS[STAGE_TONES[state]]} ${state}`);
    badge.dataset.tone = STAGE_TONES[state];
    const diff = (good || bad) && el("div", "wb-diff", el("del", "", `− ${good}`), el("ins", "", `+ ${bad}`));
    const name = el("b", "", stage);
    name.dataset.stage = state;
    return [name, badge, el("div", state === "matters" ? "" : "wb-aside", ...withCode(text), diff || null)];
  });
  const charts = [
    against.by_position.length > 1 && positionChart(against),
    against.layer_errors.length > 0 && layerChart(against),
    against.weights && weightsMap(against.weights),
  ].filter(Boolean);
  const card = el(
    "section",
    "wb-card wb-reference",
    el("h3", "", `${lane} against ${against.reference}`),
    el("div", "wb-stages", ...rows),
    charts.length > 0 && el("div", "wb-charts", ...charts),
  );
  card.dataset.reference = lane;
  return card;
}

// `bars` holds each bar's height from 0 to 1, its title, and whether it is marked.
function barChart(caption, bars, ends) {
  const plot = el("div", "wb-bars", ...bars.map(([height, title, isMarked]) => {
    const bar = el("span", isMarked ? "wb-marked" : "");
    bar.style.height = `${Math.max(100 * height, 1.5)}%`;
    return Object.assign(el("div", "", bar), { title });
  }));
  return el("figure", "", el("figcaption", "wb-aside", caption), plot, el("div", "wb-ends wb-aside", ...ends.map((end) => el("span", "", end))));
}

function positionChart({ by_position: bins, starts_at: start }) {
  const top = Math.max(0.05, ...bins.map(([, gap]) => gap));
  const bars = bins.map(([from, gap], at) => [gap / top, `from position ${from}: ${gap.toFixed(3)} nats`, start !== null && (bins[at + 1]?.[0] ?? Infinity) > start]);
  const caption = `Gap by position, up to ${top.toFixed(2)} nats${start === null ? "" : `. It starts at ${start}`}`;
  return barChart(caption, bars, [bins[0][0], bins.at(-1)[0]].map(String));
}

function errorLevel(error) {
  return Math.min(Math.log(Math.max(error, LEAST_ERROR) / LEAST_ERROR) / -Math.log(LEAST_ERROR), 1);
}

function layerChart({ layer_errors: errors, first_layer: first }) {
  const number = first === null ? -1 : Number(first.split(".").at(-1));
  const bars = errors.map((error, layer) => [errorLevel(error), `layer ${layer}: relative error ${error}`, layer === number]);
  const caption = `Error in each layer's output, on a log scale${first === null ? "" : `. It first diverges in ${first}`}`;
  return barChart(caption, bars, ["layer 0", String(errors.length - 1)]);
}

function weightsMap({ layers, modules, errors, standing_out: standingOut }) {
  const marked = new Set(standingOut.map(String));
  const grid = el("div", "wb-weights");
  grid.style.gridTemplateColumns = `auto repeat(${layers.length}, minmax(0, 1fr))`;
  modules.forEach((module, column) => {
    grid.append(el("code", "", module));
    layers.forEach((layer, row) => {
      const error = errors[row][column];
      const cell = el("span", error === null ? "wb-none" : marked.has(`${row},${column}`) ? "wb-marked" : "");
      if (error !== null) {
        cell.style.setProperty("--level", errorLevel(error));
        cell.title = `${layer === "other" ? "" : `layer ${layer}, `}${module}: relative error ${error}`;
      }
      grid.append(cell);
    });
  });
  const caption = "Relative error of each tensor, with the layers from left to right. Stripes are more than its storage explains";
  return el("figure", "", el("figcaption", "wb-aside", caption), grid);
}
