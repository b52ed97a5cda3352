// A lane's reply as coloured tokens. They sit in blocks, so that the browser skips those out of view.

const BLOCK_TOKENS = 200;
const LONGEST_BLOCK_TOKENS = 600;

class Reply {
  constructor(lane) {
    this.lane = lane;
    this.node = el("div", "wb-reply");
    this.node.tabIndex = 0;
    this.node.setAttribute("role", "group");
    this.node.setAttribute("aria-label", `Reply of ${lane.name}. Arrow keys step through its tokens.`);
    this.spans = [];
    this.marked = [];
    this.followsEnd = true;
    this.node.addEventListener("scroll", () => {
      const { scrollHeight, scrollTop, clientHeight } = this.node;
      // The browser also scrolls up, when a block goes out of view and shrinks to its estimated height.
      if (scrollTop < this.lastTop && scrollHeight === this.lastHeight) this.followsEnd = false;
      if (scrollHeight - scrollTop - clientHeight < 8) this.followsEnd = true;
      [this.lastTop, this.lastHeight] = [scrollTop, scrollHeight];
    });
  }

  grow() {
    const { tokens } = this.lane;
    for (let index = this.spans.length; index < this.lane.length; index++) {
      const span = el("span", "wb-token", tokens.text[index]);
      span.dataset.token = index;
      if (tokens.special[index]) span.classList.add("wb-special");
      else if (!tokens.bytes[index]) span.classList.add("wb-empty");
      if (tokens.text[index].includes("\n")) span.classList.add("wb-break");
      if (this.lane.isBroken(index)) span.classList.add("wb-nan");
      if (tokens.logprob[index] !== null) span.style.setProperty("--logprob", logprobLevel(tokens.logprob[index]));
      this.spans.push(span);
      this.paintBytes(index);
      this.paintTime(index);
      this.blockFor(index).append(span);
    }
  }

  blockFor(index) {
    const afterLine = this.lane.tokens.text[index - 1]?.endsWith("\n");
    if (!index || index - this.blockStart >= (afterLine ? BLOCK_TOKENS : LONGEST_BLOCK_TOKENS)) {
      this.blockStart = index;
      const block = el("div", "wb-block");
      // Set from the start, so that the browser remembers the height once it skips the block.
      block.style.containIntrinsicSize = "auto 400px";
      this.node.append(block);
    }
    return this.node.lastElementChild;
  }

  paintPart(index) {
    const name = { reasoning: "wb-reasoning", tool_call: "wb-call", hidden: "wb-markup" }[this.lane.tokens.part[index]];
    if (name) this.spans[index].classList.add(name);
  }

  paintBytes(index) {
    const [span, kind] = [this.spans[index], this.lane.kind(index)];
    if (kind) span.dataset.kind = kind;
    if (kind >= PARTIAL) span.dataset.hex = spacedHex(this.lane.tokens.bytes[index]);
  }

  paintTime(index) {
    const slowest = Math.max(this.lane.stepMs(index) ?? 0, this.lane.heldMs(index) ?? 0);
    this.spans[index].style.setProperty("--timing", timeLevel(slowest));
  }

  markFaults(faults) {
    const wanted = new Array(this.spans.length).fill(undefined);
    for (const { start, end, severity } of faults.toReversed()) wanted.fill(severity, start, end);
    wanted.forEach((severity, index) => {
      if (severity === this.marked[index]) return;
      if (severity) this.spans[index].dataset.fault = severity;
      else delete this.spans[index].dataset.fault;
    });
    this.marked = wanted;
  }

  highlight(start, end) {
    this.node.querySelectorAll(".wb-chosen").forEach((span) => span.classList.remove("wb-chosen"));
    this.spans.slice(start, end).forEach((span) => span.classList.add("wb-chosen"));
  }

  point(index) {
    this.pointed?.classList.remove("wb-pointed");
    this.pointed = index === null ? null : this.spans[index];
    this.pointed?.classList.add("wb-pointed");
  }

  // Twice, because a block out of view has only an estimated height until it is scrolled to.
  reveal(index) {
    // Blocks take their true heights as they come into view, which moves the token.
    const scroll = (frames) => {
      if (this.revealed !== index) return;
      if (frames) requestAnimationFrame(() => scroll(frames - 1));
      const [token, box] = [this.spans[index].getBoundingClientRect(), this.node.getBoundingClientRect()];
      if (token.top < box.top || token.bottom > box.bottom) this.node.scrollTop += token.top - box.top - box.height / 3;
    };
    [this.followsEnd, this.revealed] = [false, index];
    scroll(10);
  }

  follow() {
    if (this.followsEnd) this.node.scrollTop = this.node.scrollHeight;
  }
}
