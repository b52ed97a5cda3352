// Draws a scan's summary. Gradio supplies `element`, `props` and `watch`. Text enters the page as text nodes only.

function count(fault) {
  const figures = el("span", "", el("b", "", fault.rows), ` (${fault.rate})`);
  const made = el("li", `wb-scan-${fault.severity}`, el("code", "", fault.code), figures, el("p", "", fault.example));
  made.dataset.scanFault = fault.code;
  return made;
}

function file(each) {
  const lines = each.lines.map((line) => el("p", "", line));
  const problems = each.problems.map((line) => el("p", "wb-scan-problem", line));
  return el("li", "", el("b", "", each.name), " ", each.about, ...lines, ...problems);
}

function draw() {
  const { tone = "open", title, lines = [], counts = [], files = [] } = JSON.parse(props.value || "{}");
  const card = el("section", `wb-scan-card wb-scan-${tone}`, el("h2", "", title ?? ""));
  card.append(...lines.map((line) => el("p", "", line)));
  if (counts.length) card.append(el("ul", "wb-scan-counts", ...counts.map(count)));
  if (files.length) card.append(el("ul", "wb-scan-files", ...files.map(file)));
  element.firstElementChild.replaceChildren(card);
}

watch("value", draw);
draw();
