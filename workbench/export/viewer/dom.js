// Elements and figures. Strings become text nodes: nothing in the viewer parses HTML.

const MARKS = { error: "✕", warning: "▲", note: "•", healthy: "✓", open: "…" };

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setChildren(parent, nodes) {
  const isSame = nodes.length === parent.children.length && nodes.every((node, at) => node === parent.children[at]);
  if (!isSame) parent.replaceChildren(...nodes);
}

function withCode(sentence) {
  return sentence.split("`").map((part, index) => (index % 2 ? el("code", "", part) : part));
}

function duration(ms) {
  return ms < 999.5 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

function percent(logprob) {
  const value = Math.exp(logprob) * 100;
  if (value < 0.01) return "<0.01%";
  return `${value.toFixed(value >= 9.95 ? 0 : value >= 0.995 ? 1 : 2)}%`;
}

function spacedHex(hex) {
  return hex.replace(/(..)(?=.)/g, "$1 ");
}

function button(label, act, className = "wb-button") {
  const made = el("button", className, label);
  made.type = "button";
  made.addEventListener("click", act);
  return made;
}

function toned(node, tone) {
  node.dataset.tone = tone;
  return node;
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
