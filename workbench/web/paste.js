// Draws the account of an import. The report's text only ever becomes text nodes.

function item(line, mark) {
  const made = el("li", "", ...withCode(line));
  Object.assign(made.dataset, mark);
  return made;
}

function section(heading, lines, marks = []) {
  const made = el("section", "", el("h3", "", heading), el("ul", "", ...lines.map((line, at) => item(line, marks[at]))));
  made.dataset.section = heading;
  return made;
}

function draw() {
  const { account, marks, case: settings, refusal } = JSON.parse(props.value || "{}");
  const card = el("div", "wb-account");
  card.setAttribute("role", "status");
  if (refusal) card.append(el("p", "wb-account-refusal", refusal));
  else if (!account) card.append(el("p", "", "What was read, assumed and ignored, and what is still needed, shows here."));
  else card.append(...Object.entries(account).map(([heading, lines]) => section(heading, lines, marks[heading])), el("h3", "", "The case"), el("pre", "", settings));
  element.replaceChildren(card);
}

watch("value", draw);
draw();
