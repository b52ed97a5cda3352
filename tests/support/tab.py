"""A browser tab without the browser: the requests that the page makes, over plain HTTP."""

import json
import secrets
from dataclasses import dataclass, field

import httpx
from gradio_client.utils import apply_diff

from tests.support.models import SMOL
from workbench.inputs.settings_text import format_settings

_CONFIGS = {}
_DEFAULTS = {
    "model": SMOL,
    "prompt": "Tell me something about large language models.",
    "max_new_tokens": 96,
    "temperature": 0,
}


@dataclass
class Seen:
    """What the viewer has been told."""

    ids: dict[int, list[int]] = field(default_factory=dict)
    finishes: list[str] = field(default_factory=list)
    progress: list[str] = field(default_factory=list)
    findings: list[dict] = field(default_factory=list)
    diagnoses: list[dict] = field(default_factory=list)
    comparisons: list[dict] = field(default_factory=list)
    refusal: str | None = None
    notice: str | None = None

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
        for name in message.keys() & {"findings", "diagnoses", "comparisons", "notice"}:
            setattr(self, name, message[name])


class Tab:
    def __init__(self, address, headers=None):
        self.http = httpx.Client(base_url=address, timeout=240, headers=headers, trust_env=False, verify=False)
        self.session = secrets.token_hex(8)
        self.http.get("/")
        if address not in _CONFIGS:
            _CONFIGS[address] = self.http.get("/config").json()
        self._config = _CONFIGS[address]
        self._props = {each["id"]: each["props"] for each in self._config["components"]}
        self._viewer = self._id("wb-viewer")
        self._heartbeat = self.http.send(
            self.http.build_request("GET", f"/gradio_api/heartbeat/{self.session}"), stream=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._heartbeat.close()
        self.http.close()

    def start(self, button="Run", **settings):
        """Yields what has been seen after each packet."""
        return self.send(self.event(button, "click"), self.boxes(**settings))

    def boxes(self, **settings):
        """All settings in YAML, and the form's own boxes empty."""
        empty = dict.fromkeys(("Model", "Prompt", "max_new_tokens", "temperature", "System prompt"), "")
        return empty | {"More settings": format_settings(_DEFAULTS | {"lanes": [{}]} | settings)}

    def run(self, button="Run", **settings):
        return last(self.start(button, **settings))

    def act(self, **action):
        return last(self.send(self.event("wb-viewer", "submit"), event_data=action))

    def stop(self):
        self.http.post("/gradio_api/run/predict", json=self.body(self.event("Stop", "click"))).raise_for_status()

    def upload(self, content, name="file.json"):
        return self.http.post("/gradio_api/upload", files={"files": (name, content)})

    def open(self, button, content):
        (path,) = self.upload(content).json()
        several = self._props[self._id(button)]["file_count"] != "single"
        return last(
            self.send(self.event(button, "upload"), {button: [file_data(path)] if several else file_data(path)})
        )

    def downloads(self):
        """The files that follow a run, by name."""
        ran = self.event("Run", "click")
        then = next(
            each for each in self._config["dependencies"] if each["trigger_after"] == ran["id"] and each["backend_fn"]
        )
        last(self._outputs(self.body(then)))
        saving = (each for each in self._config["dependencies"] if self._id("Save trace") in each["outputs"])
        write = next(each for each in saving if "change" in [kind for _, kind in each["targets"]])
        files = (each.get("value") for each in last(self._outputs(self.body(write))) if isinstance(each, dict))
        return {each["path"].rpartition("/")[2]: each["path"] for each in files if isinstance(each, dict)}

    def event(self, name, kind):
        target = [self._id(name), kind]
        return next(each for each in self._config["dependencies"] if target in each["targets"] and each["backend_fn"])

    def body(self, event, boxes=None, **more):
        def value(props):
            given = (text for label, text in (boxes or {}).items() if str(props.get("label")).startswith(label))
            return next(given, props.get("value"))

        data = [value(self._props[each]) for each in event["inputs"]]
        return {"data": data, "fn_index": event["id"], "session_hash": self.session} | more

    def send(self, event, boxes=None, **more):
        seen, taken = Seen(), set()
        for outputs in self._outputs(self.body(event, boxes, **more)):
            packet = outputs[event["outputs"].index(self._viewer)]
            if isinstance(packet, str) and packet not in taken:
                taken.add(packet)
                for message in json.loads(packet)["messages"]:
                    seen.take(message)
                yield seen

    def _outputs(self, body):
        self.http.post("/gradio_api/queue/join", json=body).raise_for_status()
        outputs = None
        with self.http.stream("GET", "/gradio_api/queue/data", params={"session_hash": self.session}) as stream:
            for message in (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:")):
                if message["msg"] == "process_generating":
                    data = message["output"]["data"]
                    yield (outputs := list(map(apply_diff, outputs, data)) if outputs else data)
                elif message["msg"] == "process_completed":
                    assert message["success"], message
                    yield message["output"]["data"]

    def _id(self, name):
        named = ("elem_id", "value", "label")
        return next(each for each, props in self._props.items() if name in map(props.get, named))


def file_data(path):
    return {"path": path, "meta": {"_type": "gradio.FileData"}}


def last(items):
    *_, item = items
    return item


def until(updates, condition):
    return next(seen for seen in updates if condition(seen))
