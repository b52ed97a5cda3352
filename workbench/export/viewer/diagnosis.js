// Diagnoses and comparisons, as cards.

const OUTCOMES = {
  "fault stays": "error",
  "fault gone": "healthy",
  "new fault": "warning",
  inconclusive: "open",
};

function actionButton(label, act, className = "") {
  return button(label, act, `wb-button wb-action ${className}`);
}

function diagnosisCard(diagnosis, ask) {
  const { lane, finding, headline, explanation, experiments, fix, advice, decoder } = diagnosis;
  const tried = experiments.filter(({ outcome }) => outcome !== "skipped");
  const skipped = experiments.filter(({ outcome }) => outcome === "skipped");
  const rows = tried.flatMap(({ name, outcome, detail }) => {
    const badge = el("span", "wb-badge", `${MARKS[OUTCOMES[outcome]]} ${outcome}`);
    badge.dataset.tone = OUTCOMES[outcome];
    return [el("span", "", name), badge, el("span", "wb-aside", detail)];
  });
  const reasons = skipped.map(({ name, detail }) => el("p", "wb-aside", `${name}: ${detail}`));
  const apply = () => ask({ kind: "fix", lane, code: finding });
  const isRunning = diagnosis.state === "running";
  const experimentsFold = el(
    "details",
    "",
    el("summary", "", `Experiments (${tried.length})`),
    el("div", "wb-experiments", ...rows),
    diagnosis.sweep && sweepStrip(diagnosis.sweep),
    skipped.length > 0 && el("details", "", el("summary", "wb-aside", `${skipped.length} skipped, and why`), ...reasons),
  );
  experimentsFold.open = isRunning;
  const card = el(
    "section",
    "wb-card wb-diagnosis",
    el("h3", "", `Diagnosis of ${lane}: ${headline}`),
    el("p", "", ...withCode(explanation.join(" "))),
    diagnosis.differences.length > 0 && el("p", "", "What differs from the local lane:"),
    ...diagnosis.differences.map((line) => el("p", "wb-advice-line", "· ", ...withCode(line))),
    fix && el("p", "", ask ? actionButton(`Apply fix: ${diagnosis.fix_text}`, apply, "wb-primary") : el("b", "", `Fix: ${diagnosis.fix_text}.`), diagnosis.verified ? " It ran for the full length without the fault." : ""),
    ...advice.map((line) => el("p", "wb-advice-line", ...withCode(line))),
    experimentsFold,
    decoder && el("details", "wb-decoder", el("summary", "", "The decoder"), el("pre", "", decoder)),
  );
  card.dataset.diagnosis = diagnosis.state === "running" ? "running" : diagnosis.cause;
  return card;
}

// One cell a prompt, in order of length. Failing cells carry a mark as well as a colour.
function sweepStrip({ unit, own_length: ownLength, probes }) {
  const cells = probes.map(({ length, fails, own_wording: own }) => {
    const cell = el("span", own && length === ownLength ? "wb-own" : "", el("b", "", MARKS[fails ? "error" : "healthy"]), el("small", "", length));
    cell.dataset.tone = fails ? "error" : "healthy";
    cell.title = `${length} ${unit}, ${own ? "the lane's own" : "other"} wording: ${fails ? "fails" : "healthy"}`;
    return cell;
  });
  const strip = el("div", "wb-sweep", ...cells);
  strip.dataset.sweep = unit;
  return el("div", "", strip, el("p", "wb-aside", `Each prompt that was tried, by its length in ${unit}. The lane's own is outlined.`));
}

const COMPARISON_BARS = 400;

function comparisonCard({ lane, under, difference, parts_at: partsAt, message }, inspect) {
  const stride = Math.ceil(difference.length / COMPARISON_BARS);
  const size = (index) => (difference[index] === null ? Infinity : Math.abs(difference[index]));
  const reach = Math.max(1, ...difference.map((value) => Math.ceil(Math.abs(value))));
  const plot = el("div", "wb-differences");
  for (let start = 0; start < difference.length; start += stride) {
    let index = start;
    for (let other = start; other < Math.min(start + stride, difference.length); other++) {
      if (size(other) > size(index)) index = other;
    }
    const value = difference[index];
    const bar = el("span", value === null ? "wb-swatch-unobserved" : value < 0 ? "wb-down" : "wb-up");
    bar.style.height = `${value === null ? 50 : (50 * Math.abs(value)) / reach}%`;
    const column = el("div", partsAt !== null && start <= partsAt && partsAt < start + stride ? "wb-parts" : "", bar);
    column.title = `token ${index}: ${value === null ? "no logprob on one side" : `${value.toFixed(2)} nats`}`;
    column.addEventListener("click", () => inspect(lane, index));
    plot.append(column);
  }
  const scale = el("div", "wb-layers wb-aside", ...[`+${reach} nats`, "0", `−${reach}`].map((text) => el("span", "", text)));
  const card = el(
    "section",
    "wb-card wb-comparison",
    el("h3", "", `The tokens of ${lane}, scored under ${under}`),
    el("p", "", message),
    el("div", "wb-row", scale, plot),
    el("p", "wb-aside", `One bar a token: below the line, ${under} finds it less likely than the lane did. ▼ marks where they first diverge.`),
  );
  card.dataset.comparison = lane;
  return card;
}
