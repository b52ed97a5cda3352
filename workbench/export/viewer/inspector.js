// Everything that was recorded about one token.

const NOT_OBSERVED = "not observed";
const GAP_PX = 10;

class Inspector {
  constructor(onClose, ask) {
    this.ask = ask;
    this.close = button("Close", onClose, "wb-button wb-close");
    this.body = el("div", "wb-inspected");
    this.node = el("section", "wb-card wb-inspector", this.body, this.close);
    this.node.setAttribute("aria-label", "Token inspector");
    this.node.hidden = true;
  }

  // Above a token of the text and below one of a heatmap, so that it covers neither. The window's edge comes first.
  placeBy(anchor, prefersAbove) {
    const [box, parent] = [anchor.getClientRects()[0], this.node.offsetParent?.getBoundingClientRect()];
    if (!box || !parent) return;
    const { offsetWidth: width, offsetHeight: height } = this.node;
    const [fitsAbove, fitsBelow] = [box.top > height + GAP_PX, box.bottom + height + GAP_PX < innerHeight];
    const isAbove = prefersAbove ? fitsAbove : fitsAbove && !fitsBelow;
    this.node.style.top = `${(isAbove ? box.top - height - GAP_PX : box.bottom + GAP_PX) - parent.top}px`;
    this.node.style.left = `${Math.max(0, Math.min(box.left - parent.left - width / 4, parent.width - width))}px`;
  }

  show(lane, index) {
    this.node.hidden = false;
    const { tokens } = lane;
    const unpicked = tokens.id[index] === null && !tokens.bytes[index];
    const name = tokens.kind[index] === null ? "text left out" : unpicked ? "no token was picked" : `"${tokens.name[index]}"`;
    const tags = [
      tokens.special[index] && "special: the reader does not see it",
      tokens.part?.[index] === "reasoning" && "reasoning, not the answer",
      tokens.part?.[index] === "tool_call" && "part of a tool call",
      lane.served && tokens.id[index] === null && "may be several tokens",
      index < lane.forced && "forced",
      lane.kind(index) > 0 && BYTE_KINDS[lane.kind(index)],
      ...lane.findings.filter(({ start, end }) => start <= index && index < end).map(({ code }) => code),
    ];
    const heading = el("h3", "", `${lane.name} · token ${index} · `, el("code", "", name));
    const facts = tokenFacts(lane, index).map(([label, value]) => el("span", "", `${label} `, el("b", "", value)));
    this.body.replaceChildren(
      el(
        "div",
        "",
        heading,
        el("p", "wb-token-facts", ...facts),
        el("p", "wb-aside", clocks(lane, index), tokens.top_ids[index] && this.ask && !lane.served ? " · click an alternative to branch" : ""),
        el("p", "wb-tags", ...tags.filter(Boolean).map((tag) => el("span", "wb-badge", tag))),
      ),
      alternatives(lane, index, lane.served ? null : this.ask),
    );
  }
}

function tokenFacts(lane, index) {
  const { id, bytes, logprob, entropy, rank, nonfinite } = lane.tokens;
  const missing = lane.isBroken(index) ? "NaN" : NOT_OBSERVED;
  const signed = (value) => value.toFixed(2).replace(/^-(0\.00)$/, "$1").replace("-", "−");
  return [
    ["id", String(id[index] ?? (lane.served ? NOT_OBSERVED : "none"))],
    ["bytes", spacedHex(bytes[index]) || "none"],
    ["logprob", logprob[index] === null ? missing : `${signed(logprob[index])} (${percent(logprob[index])})`],
    ...(lane.gaps ? [["gap to the reference", lane.gaps[index]?.toFixed(3) ?? NOT_OBSERVED]] : []),
    ...(lane.ends ? [["end token here", (lane.ends[index] ?? null) === null ? NOT_OBSERVED : percent(lane.ends[index])]] : []),
    ["entropy", entropy[index]?.toFixed(2) ?? missing],
    ["rank", rank[index]?.toLocaleString("en") ?? (lane.isBroken(index) ? "none" : missing)],
    ...(nonfinite[index] && !lane.served ? [["non-finite logits", nonfinite[index].toLocaleString("en")]] : []),
  ];
}

function clocks(lane, index) {
  const [made, shown] = [lane.tokens.made_ms[index], lane.shown.get(index)];
  const unshown = lane.finish ? "never shown" : "not shown yet";
  if (made === null) return `times ${NOT_OBSERVED}${shown && !lane.served ? ` · shown with token ${shown.at}` : ""}`;
  const took = index ? `took ${duration(lane.stepMs(index))}` : "first token, with the prompt";
  const wait = shown && (shown.ms > made ? `shown ${duration(shown.ms - made)} later` : "shown at once");
  return `${lane.served ? "arrived" : "made"} at ${duration(made)} (${took}) · ${wait ?? unshown}`;
}

function alternatives(lane, index, ask) {
  const { id, name: own, top_ids: ids, top_names: names, top_logprobs: logprobs } = lane.tokens;
  const labels = names?.[index] ?? ids[index]?.map((other) => lane.names.get(other) || `#${other}`);
  if (!labels?.length || !logprobs[index]) {
    return el("p", "wb-aside", lane.isBroken(index) ? "No distribution, so no alternatives." : `Alternatives ${NOT_OBSERVED}.`);
  }
  const rows = labels.map((label, place) => {
    const other = ids[index]?.[place];
    const picked = other === undefined ? label === own[index] : other === id[index];
    const bar = el("span", "wb-bar");
    bar.style.width = `${100 * Math.exp(logprobs[index][place])}%`;
    const name = el("code", "", label);
    const share = el("span", "", percent(logprobs[index][place]));
    const branch = el("button", picked ? "wb-action wb-picked" : "wb-action", name, share, el("span", "", bar));
    if (other !== undefined) branch.title = ask ? `Branch a lane from here with id ${other}` : `id ${other}`;
    branch.disabled = !ask;
    branch.addEventListener("click", () => ask({ kind: "branch", lane: lane.name, index, token: other }));
    return el("li", "", branch);
  });
  return el("ol", "wb-alternatives", ...rows);
}
