// What colours mean. The scales are fixed, so a colour says the same in every lane and every run.

const LOWEST_LOGPROB = -8;
const [QUICKEST_MS, SLOWEST_MS] = [10, 5000];
const WIDEST_GAP = 1;
const LOWEST_END = -12;
const BYTE_KINDS = ["ASCII", "multi-byte", "part of a character", "invalid UTF-8"];
const [PARTIAL, INVALID] = [2, 3];

// A cell's `badness` decides which token a shared pixel shows, so it is never clamped.
const UNOBSERVED = { paint: "unobserved", badness: -2 };
const APART = { paint: "plain", badness: -1 };
const BROKEN = { paint: "nan", badness: Infinity };
const NEVER_SHOWN = { paint: "never", badness: Infinity };
const BYTE_CELLS = [
  { paint: "plain", badness: 0 },
  { paint: "bytes", level: 0.3, badness: 1 },
  { paint: "bytes", level: 1, badness: 2 },
  { paint: "invalid", badness: 3 },
];

function logprobLevel(logprob) {
  return Math.min(logprob / LOWEST_LOGPROB, 1);
}

// Squared, so that an ordinary pace stays pale on any machine and a wait stands out.
function timeLevel(ms) {
  const along = Math.log(Math.max(ms, QUICKEST_MS) / QUICKEST_MS) / Math.log(SLOWEST_MS / QUICKEST_MS);
  return Math.min(along, 1) ** 2;
}

function timeCell(ms) {
  return { paint: "timing", level: timeLevel(ms), badness: ms };
}

const ROWS = {
  logprob(lane, index) {
    const logprob = lane.tokens.logprob[index];
    if (logprob !== null) return { paint: "logprob", level: logprobLevel(logprob), badness: -logprob };
    return lane.isBroken(index) ? BROKEN : UNOBSERVED;
  },
  gap(lane, index) {
    const gap = lane.gaps?.[index] ?? null;
    return gap === null ? UNOBSERVED : { paint: "gap", level: Math.min(gap / WIDEST_GAP, 1), badness: gap };
  },
  end(lane, index) {
    const logprob = lane.ends?.[index] ?? null;
    return logprob === null ? UNOBSERVED : { paint: "gap", level: Math.max(1 - logprob / LOWEST_END, 0), badness: Math.exp(logprob) };
  },
  bytes: (lane, index) => BYTE_CELLS[lane.kind(index)] ?? UNOBSERVED,
  made(lane, index) {
    if (lane.tokens.made_ms[index] === null) return UNOBSERVED;
    return index === 0 ? APART : timeCell(lane.stepMs(index));
  },
  shown(lane, index) {
    if (lane.tokens.made_ms[index] === null) return UNOBSERVED;
    const held = lane.heldMs(index);
    return held === null ? NEVER_SHOWN : timeCell(held);
  },
};

const ROW_MEANINGS = {
  logprob: "How unlikely the model found each token, before any sampler. Darker is less likely, and stripes are NaN.",
  bytes: "Whether each token's bytes are ASCII, whole multi-byte characters, part of a character, or invalid UTF-8.",
  made: "The first clock: how long the model took to make each token, or the server to send it. The first token waits for the prompt, and is left grey.",
  shown: "The second clock: how long each token's text then waited in the streamer before a reader could see it.",
  gap: "How far each token's logprobs are from the reference's, when that reads the same text.",
  end: "How likely the fine-tune was to end its turn at each token.",
};

function rowMeanings() {
  const rows = Object.entries(ROW_MEANINGS).flatMap(([name, meaning]) => [el("dt", "", name), el("dd", "", meaning)]);
  return el("details", "wb-meanings", el("summary", "", "What the rows mean"), el("dl", "", ...rows));
}

const swatch = (name) => el("span", `wb-swatch wb-swatch-${name}`);
const legendKey = (...parts) => el("span", "wb-key", ...parts);

function legend() {
  return [
    legendKey("0", swatch("logprob"), `−${-LOWEST_LOGPROB} nats`),
    legendKey(swatch("nan"), "NaN"),
    el("span", "wb-key wb-of-gaps", "gap 0", swatch("gap"), `${WIDEST_GAP} nat`),
    el("span", "wb-key wb-of-ends", "end token unlikely", swatch("gap"), "certain"),
    legendKey(swatch("ascii"), BYTE_KINDS[0]),
    legendKey(swatch("multibyte"), BYTE_KINDS[1]),
    legendKey(swatch("partial"), BYTE_KINDS[PARTIAL]),
    legendKey(swatch("invalid"), "invalid"),
    legendKey(duration(QUICKEST_MS), swatch("timing"), `${SLOWEST_MS / 1000} s`),
    legendKey(swatch("never"), "never shown"),
    legendKey(swatch("unobserved"), "not observed"),
    rowMeanings(),
  ];
}
