// Asks the server for news of one result, for as long as the tab is open. After a drop it goes on where it was.

const [IDLE_MS, RETRY_MS, SILENCE_MS] = [5_000, 1_000, 15_000];

class Follower {
  constructor(app) {
    this.app = app;
    this.key = `following ${app.given.user ?? ""}`;
    // `id` is followed. `shown` is on the screen, and is the earlier one until a new run has something to show.
    Object.assign(this, { id: null, fillsTheForm: false, ...ofThisTab.get(this.key), shown: null });
    Object.assign(this, { log: null, have: 0, history: null, running: [], own: [], turn: new AbortController() });
  }

  get isBusy() {
    return this.running.includes(this.id);
  }

  follow(id, { fillsTheForm = false, isStarted = false, onShown = null } = {}) {
    if (id !== this.id || fillsTheForm && !isStarted) [this.log, this.have] = [null, 0];
    Object.assign(this, { id, fillsTheForm, onShown });
    if (isStarted) [this.running, this.own] = [[...this.running, id], [...this.own, id]];
    if (id === null) {
      this.shown = null;
      this.app.viewer.clear();
    }
    this.remember();
    this.app.resultChanged();
    this.wake();
  }

  leaveTheFormAlone() {
    this.fillsTheForm = false;
    this.remember();
  }

  remember() {
    ofThisTab.set(this.key, { id: this.id, fillsTheForm: this.fillsTheForm });
  }

  // An answer that is on its way is of the state before, so it is dropped.
  wake() {
    this.turn.abort();
  }

  async loop() {
    for (;;) {
      const { signal } = (this.turn = new AbortController());
      let [news, pause] = [null, RETRY_MS];
      try {
        news = await this.ask(signal);
        this.app.setConnection(null);
      } catch (error) {
        if (!signal.aborted) this.app.setConnection(error);
      }
      if (news && !signal.aborted) {
        this.take(news);
        // The server waits for news while a job runs. An idle tab must leave the browser's few connections free.
        pause = this.isBusy || this.own.length ? 0 : IDLE_MS;
      }
      if (pause && !signal.aborted) await new Promise((done) => ((signal.onabort = done), setTimeout(done, pause)));
    }
  }

  // A tunnel that has died may leave a request open for ever.
  async ask(signal) {
    const silence = new AbortController();
    let timer = setTimeout(() => silence.abort(), this.have ? SILENCE_MS : 8 * SILENCE_MS);
    signal.addEventListener("abort", () => silence.abort());
    try {
      const { id, log, have, history } = this;
      const response = await post("news", JSON.stringify({ id, log, have, history }), silence.signal);
      const onPart = (part, stream) => {
        clearTimeout(timer);
        timer = setTimeout(() => silence.abort(), SILENCE_MS);
        stream.enqueue(part);
      };
      return await new Response(response.body.pipeThrough(new TransformStream({ transform: onPart }))).json();
    } finally {
      clearTimeout(timer);
    }
  }

  take(news) {
    const { app } = this;
    const before = JSON.stringify([this.shown, this.log, this.running, this.own]);
    [this.running, this.own] = [news.running, news.own];
    if (news.history) [this.history, app.history.entries] = [news.history.version, news.history.entries];
    if (news.log) [this.log, this.have] = [news.log, news.from + news.messages.length];
    if (news.gone) {
      [this.id, this.log, this.have] = [null, null, 0];
      this.remember();
      app.tell(news.gone);
    }
    try {
      news.messages.filter(Boolean).forEach((message) => this.apply(message));
    } catch (error) {
      app.refuse("The page could not draw part of the result", error);
    }
    if (before !== JSON.stringify([this.shown, this.log, this.running, this.own])) app.resultChanged();
    if (news.history) app.historyChanged();
  }

  apply(message) {
    if (!message.form) {
      this.app.viewer.apply(message);
      const after = this.afterDrawing;
      this.afterDrawing = null;
      return after?.();
    }
    // The case comes first whenever a result is drawn afresh.
    this.shown = this.id;
    this.app.viewer.clear();
    this.onShown?.();
    this.onShown = null;
    if (this.fillsTheForm) this.afterDrawing = this.app.fillFromResult(message.form);
  }
}
