"""A whole form: the shared settings, the images of the prompt, and the lanes."""

from typing import Any

from pydantic import BaseModel, Field

from workbench.chat.named_templates import NAMES
from workbench.chat.openai import items, mapping
from workbench.policy.public import PublicPolicy
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import TRAITS, choices_of
from workbench.schema.traits import OnServer
from workbench.web.form.names import with_plain_names
from workbench.web.form.values import for_control, from_control, turn_from_control

DEFAULT_CASE = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "prompt": "Tell me something about large language models.",
    "max_new_tokens": 96,
    "temperature": 0,
    "lanes": [{"system": "You are a helpful assistant"}, {"system": "You are a helpful AI assistant"}],
}


class Form(BaseModel):
    """Here `messages` are the turns before `prompt`, so that the Prompt box is always the last one."""

    shared: dict[str, Any]
    images: list[str] = Field(default_factory=list)
    lanes: list[dict[str, Any]]


def form_of(case: dict[str, Any]) -> Form:
    """`case` is plain data, and may lack what a run needs. Each lane gets its name and its system prompt."""
    shared = {name: for_control(name, value) for name, value in case.items() if value is not None and name != "lanes"}
    system = {"system": shared.pop("system")} if "system" in shared else {}
    lanes = [
        system
        | {name: for_control(name, value) for name, value in mapping(lane).items() if name != "name"}
        | {"name": str(mapping(lane).get("name") or "").strip() or f"lane {number}"}
        for number, lane in enumerate(items(case.get("lanes")) or [{}], start=1)
    ]
    lanes = [{name: value for name, value in lane.items() if (name, value) != ("system", None)} for lane in lanes]
    turns, images = items(shared.get("messages")), []
    if turns and turns[-1]["role"] == "user" and turns[-1]["text"] and not turns[-1]["more"] and "prompt" not in shared:
        last = turns.pop()
        shared["prompt"], images = last["text"], last["images"]
    return Form(shared={name: value for name, value in shared.items() if value != []}, images=images, lanes=lanes)


def case_of(form: Form, public: PublicPolicy | None = None) -> dict[str, Any]:
    """As plain data, which may still lack what a run needs."""

    def read(held: dict[str, Any]) -> dict[str, Any]:
        settings = {name: value if name == "name" else from_control(name, value) for name, value in held.items()}
        return with_plain_names(settings, may_look=public is None)

    shared = {name: value for name, value in read(form.shared).items() if value is not None}
    prompt = shared.pop("prompt", "")
    if form.images or (prompt and "messages" in shared):
        last = turn_from_control({"role": "user", "text": prompt, "images": form.images})
        shared["messages"] = [*items(shared.get("messages")), last]
    elif prompt:
        shared["prompt"] = prompt
    if not form.lanes:
        raise WorkbenchError("There is no lane. Add one.")
    # An empty control in a lane restores the default, which only matters where the case sets another.
    lanes = [
        {name: value for name, value in read(lane).items() if value is not None or name in shared}
        for lane in form.lanes
    ]
    # A revision that came in the model's address is of that model only.
    if "revision" in shared and not form.shared.get("revision"):
        lanes = [({"revision": None} if lane.get("model") else {}) | lane for lane in lanes]
    return shared | {"lanes": lanes}


def as_shown(case: dict[str, Any], *, of_a_test: bool) -> dict[str, Any]:
    """Generate shows only the prompt, and Many prompts only the list, so the other must not act."""
    return {name: each for name, each in case.items() if name != ("prompt" if of_a_test else "prompts")}


def controls(public: PublicPolicy | None) -> dict[str, dict[str, Any]]:
    """What the browser needs to draw each setting. Public mode offers only those that it allows."""
    refused = {"device", "api_key_env"} if public else set()
    refused |= {"endpoint", "stream", "timeout"} if public and not public.endpoints else set()
    return {
        name: {
            "box": traits.box.name.lower(),
            "meaning": traits.meaning,
            "default": traits.default,
            "choices": ["raw", *NAMES] if name == "template" else choices_of(name),
            "is_local": traits.on_server is not OnServer.APPLIES,
            "is_offered": name not in refused,
        }
        for name, traits in TRAITS.items()
    }
