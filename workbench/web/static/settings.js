// Every setting, for all lanes or for one, beside the lanes. The same case can be seen and edited as YAML.

const HEADINGS = { model: "Model", system: "Conversation", max_new_tokens: "Decoding", batch_with: "Reproducing", endpoint: "Server", trained_on: "What it is held against" };
const [IN_THE_BAR, NOT_PER_LANE] = [["prompt", "messages", "system"], ["prompts", "reference"]];

class SettingsPanel {
  constructor(app) {
    this.app = app;
    this.body = el("div", "wb-settings-body");
    this.tools = el("div", "wb-list");
    this.node = named(el("aside", "wb-panel", row(el("h2", "", "Settings"), cross("Close the settings", () => this.close())), this.tools, this.body), "Settings");
    this.node.hidden = true;
    this.node.addEventListener("keydown", ({ key }) => key === "Escape" && this.close());
    this.search = "";
  }

  open(owner, name) {
    if (this.node.hidden) this.opener = document.activeElement;
    Object.assign(this, { owner, isYaml: false, search: "" });
    this.show(true);
    this.body.scrollTop = 0;
    const place = [...this.body.children].find((each) => name && each.dataset.setting === name);
    (place ?? this.tools).querySelector(place ? "input, textarea, select, button" : "input").focus({ preventScroll: true });
    (place ?? this.node).scrollIntoView({ block: place ? "center" : "start" });
  }

  close() {
    this.show(false);
    if (this.opener?.isConnected) this.opener.focus();
    else focusOn(this.app.bar.node, "Settings");
  }

  show(isOpen) {
    this.node.hidden = !isOpen;
    document.body.classList.toggle("wb-with-panel", isOpen);
    this.app.bar.settings.setAttribute("aria-expanded", isOpen);
    this.draw();
  }

  draw(source) {
    const { form } = this.app;
    if (this.node.hidden || source === this || source === form) return;
    const owners = [form.shared, ...form.lanes];
    if (!owners.includes(this.owner)) this.owner = form.shared;
    const scopes = owners.map((owner, at) => [String(at), at ? `Only ${owner.name}` : "All lanes"]);
    const yaml = button("YAML", () => ((this.isYaml = !this.isYaml), this.draw()));
    yaml.setAttribute("aria-pressed", this.isYaml);
    const scope = choice("Settings for", scopes, String(owners.indexOf(this.owner)), (at) => (Object.assign(this, { owner: owners[at], isYaml: false }), this.draw()));
    const search = line("Find a setting", this.search, (typed) => ((this.search = typed), this.filter()), { placeholder: "Find a setting", type: "search" });
    redraw(this.tools, [row(scope, yaml), !this.isYaml && search]);
    if (this.isYaml) this.drawYaml();
    else this.drawControls();
  }

  drawControls() {
    const { app, owner } = this;
    const isShared = owner === app.form.shared;
    const left = [...NOT_PER_LANE, ...(isShared ? IN_THE_BAR : [])];
    const parts = Object.entries({ ...app.given.controls, ...Object.fromEntries(Object.keys(owner).filter((name) => !(name in app.given.controls)).map((name) => [name, { meaning: "This is not a setting.", default: "" }])) })
      .filter(([name]) => !["name", "ranAs"].includes(name))
      .flatMap(([name, about]) => {
        const isListed = (about.is_offered && !left.includes(name)) || (name in owner && !(isShared && left.includes(name)));
        return [HEADINGS[name] && el("h3", "", HEADINGS[name]), isListed && this.setting(name, about, isShared)];
      });
    const budget = line("Seconds that Diagnose may take", ofThisTab.get("budget"), (typed) => ofThisTab.set("budget", typed), { placeholder: app.given.budget_s, inputMode: "numeric" });
    redraw(this.body, [...parts, isShared && field("Seconds that Diagnose may take", budget)]);
    this.filter();
  }

  setting(name, about, isShared) {
    const { app, owner } = this;
    const { form } = app;
    const inherited = !isShared && name in form.shared && owner[name] !== null;
    const placeholder = inherited ? `as all lanes: ${valueInWords(name, form.shared[name], about.box).slice(0, 30)}` : about.default;
    const set = (value) => form.set(owner, name, value, { source: this });
    const toDefault = !isShared && name in form.shared && tick(name === "adapter" ? "Off in this lane" : "Default in this lane", owner[name] === null, (isOn) => form.set(owner, name, isOn ? null : undefined));
    if (toDefault) named(toDefault.firstChild, `Default ${name} in this lane`);
    const node = el("div", "wb-setting", el("p", "", el("code", "", name), " ", el("span", "wb-aside", ...withCode(about.meaning))), control(app, name, owner[name], set, placeholder), toDefault);
    node.dataset.setting = name;
    return node;
  }

  filter() {
    const wanted = this.search.trim().toLowerCase();
    for (const node of this.body.children) node.hidden = Boolean(wanted) && !(node.dataset.setting && node.firstChild.textContent.toLowerCase().includes(wanted));
  }

  // What is typed here acts once it is a case. Until then nothing can be started, since the form would not be it.
  async drawYaml() {
    const { app } = this;
    const [problem, edits] = [el("p", "wb-problem"), app.form.edits];
    problem.setAttribute("role", "status");
    const apply = async (typed) => {
      Object.assign(app.form.state, { yaml: typed, isTyped: true });
      app.form.changed(this);
      try {
        const { form } = await call("from_yaml", { text: typed });
        if (typed !== editor.value) return;
        setText(problem, "");
        Object.assign(app.form.state, form, { yaml: null });
        discard.hidden = true;
        app.form.edited(this);
      } catch (error) {
        if (typed === editor.value) setText(problem, error.message), (discard.hidden = false);
        throw error;
      }
    };
    const editor = code("The case as YAML", "", (typed) => (this.applying = apply(typed)).catch(() => {}), { rows: 20 });
    const discard = link("Discard what is not applied", () => ((app.form.state.yaml = null), app.form.changed()));
    discard.hidden = !app.form.state.yaml;
    try {
      editor.value = app.form.state.yaml || (await call("as_yaml", { form: app.form.values }));
    } catch (error) {
      [editor.hidden, problem.textContent] = [true, error.message];
    }
    if (this.isYaml && edits === app.form.edits) redraw(this.body, [problem, discard, editor]);
    this.applying = null;
  }

  async ready() {
    if (!this.node.hidden && this.isYaml) await this.applying;
    if (this.app.form.state.yaml) throw new Refusal("The YAML that you typed has a mistake, so it is not applied. Mend or discard it under Settings, YAML.");
  }
}
