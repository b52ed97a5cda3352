// The form's values. They outlast a reload, and whatever replaces them first puts what was typed among the drafts.

const OF_AN_EXAMPLES_PROMPT = ["force", "prefix", "reported"];

class Form {
  constructor(defaults, user) {
    [this.key, this.draftsKey] = [`form ${user ?? ""}`, `drafts ${user ?? ""}`];
    // `isTyped`: it holds something that no run has saved. `isChanged`: the result is of an earlier state.
    // `yaml`: what was typed as YAML and is not a case yet.
    this.state = ofThisTab.get(this.key) ?? { ...structuredClone(defaults), isTyped: false, isChanged: false };
    this.listeners = [];
    this.edits = 0;
  }

  get shared() {
    return this.state.shared;
  }

  get lanes() {
    return this.state.lanes;
  }

  // As the server reads it.
  get values() {
    const { shared, images, lanes } = this.state;
    return { shared, images, lanes: lanes.map(({ ranAs, ...lane }) => lane) };
  }

  get drafts() {
    return lasting.get(this.draftsKey) ?? [];
  }

  // `listener` is told whether the form's shape has changed, or only the text in a box, which must not be redrawn.
  listen(listener) {
    this.listeners.push(listener);
  }

  inEffect(lane, name) {
    return (name in lane ? lane[name] : this.shared[name]) ?? undefined;
  }

  // `undefined` takes the setting out.
  set(owner, name, value, { source = null } = {}) {
    if (value === undefined) delete owner[name];
    else owner[name] = value;
    this.edited(source);
  }

  // `source` is the part that is being typed in. Without one, every part is redrawn.
  edited(source = null) {
    Object.assign(this.state, { isTyped: true, isChanged: true, example: null });
    this.edits++;
    this.changed(source);
  }

  changed(source = null) {
    ofThisTab.set(this.key, this.state);
    this.listeners.forEach((listener) => listener(source));
  }

  // An example's forced reply answers its own prompt only.
  setPrompt(prompt, source) {
    if (this.state.hasExamplesReply) this.dropForcedReply();
    this.set(this.shared, "prompt", prompt || undefined, { source });
  }

  dropForcedReply() {
    for (const owner of [this.shared, ...this.lanes]) OF_AN_EXAMPLES_PROMPT.forEach((name) => delete owner[name]);
    this.state.hasExamplesReply = false;
  }

  // Returns the draft that it made, if it made one.
  replace(values, more = {}) {
    const draft = this.state.isTyped ? { id: `${Date.now()} ${Math.random()}`, time: Date.now() / 1000, values: { ...this.values, yaml: this.state.yaml } } : null;
    if (draft) lasting.set(this.draftsKey, [draft, ...this.drafts]);
    this.state = { ...structuredClone(values), isTyped: false, isChanged: false, ...more };
    this.edits++;
    this.changed();
    return draft;
  }

  dropDraft({ id }) {
    lasting.set(this.draftsKey, this.drafts.filter((each) => each.id !== id));
    this.changed();
  }

  // A run of the form as it was at `edits` is in the history now. `leftOut` is the setting that it did not use.
  ran(edits, leftOut) {
    if (edits !== this.edits) return;
    this.lanes.forEach((lane) => delete lane.ranAs);
    Object.assign(this.state, { isTyped: this.state.isTyped && leftOut in this.shared, isChanged: false });
    this.changed(this);
  }

  addLane(name, settings) {
    let free = name;
    for (let number = 2; this.lanes.some((lane) => (lane.ranAs ?? lane.name) === free || lane.name === free); number++) free = `${name.replace(/ \d+$/, "")} ${number}`;
    const lane = { ...structuredClone(settings), name: free };
    delete lane.ranAs;
    this.lanes.push(lane);
    this.edited();
    return lane;
  }

  removeLane(lane) {
    this.state.lanes = this.lanes.filter((each) => each !== lane);
    this.renameReference(lane.name, undefined);
    this.edited();
  }

  renameLane(lane, name, source) {
    lane.ranAs ??= lane.name;
    // A name may pass through another lane's while it is typed, so the star stays with the lane that had it first.
    if (!this.lanes.some((each) => each !== lane && each.name === lane.name) || this.renaming === lane) {
      this.renaming = [this.shared, ...this.lanes].some((each) => each.reference === lane.name) ? lane : null;
      this.renameReference(lane.name, name);
    }
    this.set(lane, "name", name, { source });
  }

  renameReference(from, to) {
    for (const owner of [this.shared, ...this.lanes].filter((each) => each.reference === from)) {
      if (to === undefined) delete owner.reference;
      else owner.reference = to;
    }
  }
}
