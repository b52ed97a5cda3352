// Draws the account of an import. The report's text only ever becomes text nodes.

function item(line) {
  const made = el("li", "", ...withCode(line));
  const finding = /^(error|warning|note)\[([a-z0-9-]+)\]/.exec(line);
  if (finding) Object.assign(made.dataset, { severity: finding[1], textFinding: finding[2] });
  return made;
}

function section([heading, lines]) {
  const made = el("section", "", el("h3", "", heading), el("ul", "", ...lines.map(item)));
  made.dataset.section = heading;
  return made;
}

function draw() {
  const { account, case: settings, refusal } = JSON.parse(props.value || "{}");
  const card = el("div", "wb-account");
  card.setAttribute("role", "status");
  if (refusal) card.append(el("p", "wb-account-refusal", refusal));
  else if (!account) card.append(el("p", "", "What was read, assumed and ignored, and what is still needed, shows here."));
  else card.append(...Object.entries(account).map(section), el("h3", "", "The case"), el("pre", "", settings));
  element.replaceChildren(card);
}

watch("value", draw);
draw();
