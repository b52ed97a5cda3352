"""A browser tab without the browser: the requests that the page makes, over plain HTTP."""

import secrets
from dataclasses import dataclass, field

import httpx

from workbench.web.form.whole import DEFAULT_CASE, form_of


@dataclass
class Seen:
    """What the viewer has been told."""

    ids: dict[int, list[int]] = field(default_factory=dict)
    finishes: list[str] = field(default_factory=list)
    progress: list[str] = field(default_factory=list)
    findings: list[dict] = field(default_factory=list)
    diagnoses: list[dict] = field(default_factory=list)
    comparisons: list[dict] = field(default_factory=list)
    results: dict | None = None
    refusal: str | None = None
    notice: str | None = None
    question: dict | None = None

    def take(self, message):
        if "start" in message:
            self.ids = {}
        for index, lane in enumerate(message.get("lanes", [])):
            self.ids.setdefault(index, []).extend(lane["tokens"]["id"])
        if "lanes" in message:
            self.finishes = [lane["finish"] for lane in message["lanes"]]
        if "progress" in message:
            self.progress.append(message["progress"]["message"])
        if "refusal" in message:
            self.refusal = message["refusal"]["text"]
        for name in message.keys() & {"findings", "diagnoses", "comparisons", "notice", "results"}:
            setattr(self, name, message[name])


class Tab:
    def __init__(self, address, headers=None, browser=None):
        self.browser, self.id = browser or secrets.token_hex(8), None
        headers = {"x-workbench-browser": self.browser, "x-workbench-tab": secrets.token_hex(8)} | (headers or {})
        self.http = httpx.Client(base_url=address, timeout=240, headers=headers, trust_env=False, verify=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.http.close()

    def call(self, function, **given):
        return self.http.post(f"/workbench/call/{function}", json=given)

    def news(self, **known):
        return self.http.post("/workbench/news", json=known).raise_for_status().json()

    @property
    def entries(self):
        return self.news()["history"]["entries"]

    def start(self, kind="run", **settings):
        """Yields what has been seen after each answer."""
        form = form_of(DEFAULT_CASE | {"lanes": [{}]} | settings).model_dump()
        return self.follow(self.call("run", form=form, keys={}, kind=kind))

    def run(self, kind="run", **settings):
        return last(self.start(kind, **settings))

    def act(self, **action):
        return last(self.follow(self.call("act", id=self.id, action=action, keys={})))

    def stop(self):
        self.call("stop", id=self.id).raise_for_status()

    def upload(self, content, name="file.json"):
        return self.http.post("/workbench/upload", params={"name": name}, content=content)

    def open(self, content):
        return last(self.follow(self.call("open_files", uploads=[self.upload(content).json()["answer"]])))

    def download(self, what="trace"):
        return self.call("download", id=self.id, what=what)

    def follow(self, response):
        if response.status_code == 422:
            return iter([Seen(refusal=response.json()["error"])])
        answer = response.raise_for_status().json()["answer"]
        if "question" in answer:
            return iter([Seen(question=answer["question"])])
        self.id = answer["id"]
        if "begin" in answer:
            (event,) = [
                each for each in self.http.get("/config").json()["dependencies"] if each["targets"][0][1] == "submit"
            ]
            body = {"data": [], "fn_index": event["id"], "session_hash": "any", "event_data": answer["begin"]}
            self.http.post("/gradio_api/queue/join", json=body).raise_for_status()
        return self._updates(self.id)

    def _updates(self, identity):
        seen, known = Seen(), {"id": identity}
        while True:
            news = self.news(**known)
            known |= {"log": news["log"], "have": news["from"] + len(news["messages"])}
            for message in filter(None, news["messages"]):
                seen.take(message)
            yield seen
            if identity not in news["running"]:
                return


def last(items):
    *_, item = items
    return item


def until(updates, condition):
    return next(seen for seen in updates if condition(seen))
