// The verdict and its findings. Rows are updated in place, so a click or an open fold survives streaming.

class Findings {
  constructor(onChoose, ask) {
    this.ask = ask;
    this.onChoose = onChoose;
    this.headline = el("h2");
    this.headline.setAttribute("aria-live", "polite");
    this.details = el("p", "wb-audit");
    this.list = el("div");
    this.stages = el("section", "wb-stage-rows");
    this.noteCount = el("summary", "wb-aside");
    this.noteList = el("div");
    this.notes = el("details", "wb-notes", this.noteCount, this.noteList);
    this.notes.hidden = true;
    this.node = el("section", "wb-card wb-verdict", this.headline, this.details, this.list, this.stages, this.notes);
    this.rows = new Map();
  }

  setVerdict({ tone, text, details }) {
    this.node.dataset.tone = tone;
    setText(this.headline, text);
    setText(this.details, details.join("\n"));
  }

  setFindings(findings) {
    const rows = new Map();
    for (const finding of withNotesMerged(findings)) {
      let key = JSON.stringify([finding.code, finding.lanes, finding.severity]);
      while (rows.has(key)) key += "+";
      const row = this.rows.get(key) ?? this.newRow(finding);
      row.finding = finding;
      setText(row.message, finding.message.replaceAll("`", ""));
      const evidence = Object.entries(finding.evidence).map(([name, value]) => `${name} ${JSON.stringify(value)}`);
      const folded = finding.folded.length ? ` It also explains: ${finding.folded.join(", ")}.` : "";
      setText(row.evidence, `Evidence: ${evidence.join(" · ") || "none recorded"}.${folded}`);
      rows.set(key, row);
    }
    this.rows = rows;
    const nodesOf = (isNote) => [...rows.values()].filter((row) => (row.finding.severity === "note") === isNote).map((row) => row.node);
    const notes = nodesOf(true);
    setChildren(this.list, nodesOf(false));
    setChildren(this.noteList, notes);
    setText(this.noteCount, counted(notes.length, "note"));
    this.notes.hidden = !notes.length;
  }

  markDiagnosed(diagnoses) {
    for (const { finding, diagnose } of this.rows.values()) {
      const covers = ({ lane, finding: code, explains }) => lane === finding.lane && [code, ...explains].includes(finding.code);
      diagnose.style.visibility = diagnoses.some((each) => each.state === "done" && covers(each)) ? "hidden" : "";
    }
  }

  newRow(finding) {
    const row = { message: el("span", "wb-message"), evidence: el("p", "wb-aside") };
    const mark = el("span", "wb-severity", MARKS[finding.severity]);
    mark.title = finding.severity;
    mark.setAttribute("aria-label", finding.severity);
    const jump = el("button", "wb-jump", mark, el("code", "", finding.code), el("b", "", finding.lanes.join(", ")), row.message);
    jump.addEventListener("click", () => this.onChoose(row.finding));
    const diagnose = () => this.ask({ kind: "diagnose", lane: finding.lane, code: finding.code });
    row.diagnose = !finding.can_diagnose || !this.ask ? el("span") : actionButton("Diagnose", diagnose);
    row.node = el("div", "wb-finding", jump, row.diagnose, ...(finding.meaning ? adviceFold(finding, row.evidence) : []));
    Object.assign(row.node.dataset, { finding: finding.code, tone: finding.severity });
    return row;
  }
}

// One note covers all the lanes that share it.
function withNotesMerged(findings) {
  const merged = new Map();
  findings.forEach((finding, index) => {
    const key = finding.severity === "note" ? JSON.stringify([finding.code, finding.message]) : index;
    if (!merged.has(key)) merged.set(key, { ...finding, lanes: [] });
    if (finding.lane !== null && !merged.get(key).lanes.includes(finding.lane)) merged.get(key).lanes.push(finding.lane);
  });
  return merged.values();
}

function adviceFold(finding, evidence) {
  const part = (title, text) => el("p", "", title && el("b", "", title), ...withCode(text));
  const parts = [part("", finding.meaning), part("Usual causes. ", finding.causes), part("Next. ", finding.next), evidence];
  const advice = el("div", "wb-advice", ...parts);
  const toggle = el("button", "wb-button", "Explain");
  const setOpen = (open) => {
    advice.hidden = !open;
    toggle.setAttribute("aria-expanded", open);
  };
  toggle.addEventListener("click", () => setOpen(advice.hidden));
  setOpen(false);
  return [toggle, advice];
}
