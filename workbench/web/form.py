"""The form's components: what is always in view, and the settings that fold away."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.engines.images import data_url
from workbench.inputs.training_rows import training_rows
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import DIAGNOSIS_BUDGET_S, MAX_LANES
from workbench.schema.settings import TRAITS, choices_of
from workbench.schema.traits import Box, Traits
from workbench.web.form_values import BOXES, FormValues, LaneValues, with_image, with_rows

DEFAULTS = FormValues(
    dict.fromkeys(BOXES, "")
    | {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "prompt": "Tell me something about large language models.",
        "max_new_tokens": "96",
        "temperature": "0",
    },
    lanes=[LaneValues("You are a helpful assistant"), LaneValues("You are a helpful AI assistant")],
)
_MODEL, _REPLAY = "Hub id or folder", "None. A replay needs only a tokenizer"
_IN_SETTINGS = "The conversation, with any image, or the forced text is under Settings"
_FAST = "Fast mode"
_LONG_RUN_TOKENS = 1_000

# At the very keystroke. Gradio's own events read the Endpoint box a moment later, when it may have changed.
NOTE_KEYS_HOST = """() => document.addEventListener("input", ({ target }) => {
  if (!target.matches("#wb-endpoint [type=password]")) return;
  const note = document.querySelector("#wb-key-typed-for input");
  note.value = `${Math.random()} ${document.querySelector("#wb-endpoint input").value}`;
  note.dispatchEvent(new Event("input"));
}, true)"""

Filled = dict[Any, Any]
# Event options: no spinner over the outputs, and no place in the public API.
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}


def _boxes_of(box: Box) -> list[tuple[str, Traits]]:
    return [(name, traits) for name, traits in TRAITS.items() if traits.box is box]


def _fast_label(limit: str) -> object:
    is_long = limit.strip().isdecimal() and len(limit) < 10 and int(limit) >= _LONG_RUN_TOKENS
    return gr.update(label=f"{_FAST}: suggested for a run this long" if is_long else _FAST)


@dataclass
class _LaneBoxes:
    card: gr.Column
    system: gr.Textbox
    remove: gr.Button


class Form:
    """Builds its components where it is constructed, inside a `gr.Blocks`."""

    def __init__(self) -> None:
        self._boxes: dict[str, Any] = {}
        self._count = gr.State(len(DEFAULTS.lanes))
        with gr.Row(elem_id="wb-main"):
            self._box("model", label="Model", placeholder=_MODEL, max_lines=1, scale=3, min_width=280)
            self._box("adapter", label="Adapter", placeholder="None. Hub id or folder", max_lines=1, scale=2)
            self.prompt = self._box("prompt", label="Prompt", max_lines=8, scale=5, min_width=280)
            self.run = gr.Button("Run", variant="primary", scale=0, min_width=76)
            self.check = gr.Button("Check", scale=0, min_width=76)
            self.stop = gr.Button("Stop", interactive=False, scale=0, min_width=76)
        # Written by the browser, in `NOTE_KEYS_HOST`.
        self.key_typed_for = gr.Textbox(container=False, max_lines=1, elem_id="wb-key-typed-for")
        with gr.Row(elem_id="wb-lanes"):
            self._lanes = [self._system_prompt(index) for index in range(MAX_LANES)]
            self._add = gr.Button("+ System prompt", scale=0, min_width=162)
            self._image = gr.UploadButton("Add image", file_types=["image"], scale=0, min_width=110)
            self._rows = gr.UploadButton("Add training rows", scale=0, min_width=160)
            self._fast = gr.Checkbox(label=_FAST, container=False, scale=0, min_width=130, elem_id="wb-fast")
        with gr.Row(elem_id="wb-folds") as self.folds:
            with gr.Accordion("Server", open=False, elem_id="wb-server") as self._server:
                self._server_settings()
            with gr.Accordion("Settings", open=False, elem_id="wb-settings") as self._settings:
                self._shared_settings()
                self._own = self._lane_settings()
        self._add.click(self._added, self.inputs, self.outputs, **QUIET)
        self._add_local.click(lambda filled: self._added(filled, local=True), self.inputs, self.outputs, **QUIET)
        self._image.upload(self._with_image, {*self.inputs, self._image}, self.outputs, **QUIET)
        self._rows.upload(self._with_rows, {*self.inputs, self._rows}, [*self.outputs, self._settings], **QUIET)
        limit = self._boxes["max_new_tokens"]
        limit.change(_fast_label, limit, self._fast, trigger_mode="always_last", **QUIET)
        for index, lane in enumerate(self._lanes):
            lane.remove.click(lambda filled, at=index: self._removed(filled, at), self.inputs, self.outputs, **QUIET)

    @property
    def inputs(self) -> set[Any]:
        own = (box for _, *boxes in self._own for box in boxes)
        systems = (lane.system for lane in self._lanes)
        return {*self._boxes.values(), self._more, self._fast, self._count, *systems, *own}

    @property
    def outputs(self) -> list[Any]:
        return list(self.filled_with(DEFAULTS))

    def read(self, filled: Filled) -> FormValues:
        lanes = [
            LaneValues(*(filled[box] or "" for box in (lane.system, name, overrides)))
            for lane, (_, name, overrides) in zip(self._lanes, self._own, strict=True)
        ]
        boxes = {name: filled[box] or "" for name, box in self._boxes.items()}
        return FormValues(boxes, filled[self._more] or "", lanes[: filled[self._count]], bool(filled[self._fast]))

    def filled_with(self, form: FormValues) -> Filled:
        # Empty boxes would otherwise look as if nothing had been filled in.
        is_replay = bool(form.boxes["force"])
        in_settings = is_replay or "messages:" in form.more + "".join(lane.overrides for lane in form.lanes)
        return {box: form.boxes[name] for name, box in self._boxes.items()} | {
            self._boxes["model"]: gr.update(value=form.boxes["model"], placeholder=_REPLAY if is_replay else _MODEL),
            self.prompt: gr.update(value=form.boxes["prompt"], placeholder=_IN_SETTINGS if in_settings else ""),
            self._more: form.more,
            self._fast: form.fast,
            # Another case may name another host, which must not get the key that was typed for this one.
            self.key: "",
            self._server: gr.update(open=bool(form.boxes["endpoint"])),
            **self._lanes_filled_with(form.lanes),
        }

    def _lanes_filled_with(self, lanes: list[LaneValues]) -> Filled:
        count = len(lanes)
        filled: Filled = {self._count: count, self._add: gr.update(interactive=count < MAX_LANES)}
        for index, (lane, (card, name, overrides)) in enumerate(zip(self._lanes, self._own, strict=True)):
            values = lanes[index] if index < count else LaneValues()
            filled |= {lane.system: values.system, name: values.name, overrides: values.overrides}
            filled |= {each: gr.update(visible=index < count) for each in (lane.card, card)}
            filled[lane.remove] = gr.update(interactive=count > 1)
        return filled

    def _added(self, filled: Filled, *, local: bool = False) -> Filled:
        lanes = self.read(filled).lanes
        new = LaneValues(lanes[0].system, f"local {len(lanes) + 1}", "endpoint: null") if local else LaneValues()
        return self._lanes_filled_with([*lanes, new][:MAX_LANES])

    def _with_image(self, filled: Filled) -> Filled:
        return self._changed(lambda: with_image(self.read(filled), data_url(filled[self._image])))

    def _with_rows(self, filled: Filled) -> Filled:
        return self._changed(lambda: with_rows(self.read(filled), training_rows(str(filled[self._rows])))) | {
            self._settings: gr.Accordion(open=True)
        }

    def _changed(self, change: Callable[[], FormValues]) -> Filled:
        try:
            return self.filled_with(change()) | {self.key: gr.skip()}
        except WorkbenchError as error:
            raise gr.Error(html.escape(str(error)), print_exception=False) from None

    def _removed(self, filled: Filled, index: int) -> Filled:
        lanes = self.read(filled).lanes
        return self._lanes_filled_with(lanes[:index] + lanes[index + 1 :] or lanes)

    def _box(self, name: str, **options: Any) -> gr.Textbox:
        box = self._boxes[name] = gr.Textbox(DEFAULTS.boxes[name], **{"label": name, **options})
        return box

    def _system_prompt(self, index: int) -> _LaneBoxes:
        shown = index < len(DEFAULTS.lanes)
        with gr.Column(visible=shown, min_width=260, elem_classes="wb-system") as card:
            system = gr.Textbox(
                DEFAULTS.lanes[index].system if shown else "",
                label=f"System prompt {index + 1}",
                placeholder="None",
                max_lines=6,
            )
            remove = gr.Button(f"Remove lane {index + 1}", size="sm", elem_classes="wb-remove")
        return _LaneBoxes(card, system, remove)

    def _server_settings(self) -> None:
        gr.Markdown(
            "With an endpoint, the lanes stream from that OpenAI-compatible server, and Model is its served name."
        )
        with gr.Row(elem_id="wb-endpoint"):
            self.endpoint = self._box(
                "endpoint",
                label="Endpoint",
                placeholder="http://127.0.0.1:8000/v1",
                max_lines=1,
                scale=3,
                min_width=260,
            )
            self.key = gr.Textbox(
                label="API key", type="password", placeholder="None. It goes to this server only", scale=2
            )
            self._add_local = gr.Button("+ Local lane", scale=0, min_width=162)

    def _shared_settings(self) -> None:
        gr.Markdown("**For every lane.** An empty box takes the checkpoint's value. Temperature 0 is greedy.")
        with gr.Row():
            for name, traits in _boxes_of(Box.NUMBER):
                self._box(name, placeholder=traits.default.partition(",")[0], max_lines=1, min_width=140)
        with gr.Row():
            for name, traits in _boxes_of(Box.CHOICE):
                options = [(traits.default, ""), *((choice, choice) for choice in choices_of(name))]
                self._boxes[name] = gr.Dropdown(options, value="", label=name, filterable=False, min_width=190)
        with gr.Row():
            for name, traits in _boxes_of(Box.LINE):
                self._box(name, placeholder=traits.default, max_lines=1)
            self.budget = gr.Number(DIAGNOSIS_BUDGET_S, label="Seconds that Diagnose may take")
        with gr.Row():
            for name, traits in _boxes_of(Box.TEXT):
                self._box(name, placeholder=traits.meaning.replace("`", ""), lines=2, max_lines=8, min_width=240)
        self._more = gr.Textbox(
            label="More settings, in YAML: stop, messages, batch_with, merge_adapter, stream, reported and any other",
            placeholder='stop: ["<|im_end|>", "\\n\\n"]',
            lines=2,
            elem_classes="wb-yaml",
        )

    def _lane_settings(self) -> list[tuple[gr.Column, gr.Textbox, gr.Textbox]]:
        gr.Markdown("**For one lane.** Any setting, in YAML. `null` restores a default: `adapter: null` is the base.")
        own = []
        with gr.Row():
            for number in range(1, MAX_LANES + 1):
                with gr.Column(visible=number <= len(DEFAULTS.lanes), min_width=260) as card:
                    name = gr.Textbox(label=f"Name of lane {number}", placeholder=f"lane {number}", max_lines=1)
                    overrides = gr.Textbox(
                        label=f"Settings of lane {number}",
                        placeholder="dtype: float16\nadapter: null",
                        lines=2,
                        elem_classes="wb-yaml",
                    )
                own.append((card, name, overrides))
        return own
