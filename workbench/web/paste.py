"""The tab that turns a pasted report into a case for the form."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.export import viewer
from workbench.inputs.issues.reader import Imported, read_report
from workbench.inputs.issues.summary import IN_THE_OUTPUT
from workbench.inputs.settings_text import format_settings
from workbench.schema.errors import WorkbenchError
from workbench.web.context import PageContext
from workbench.web.form import QUIET, Filled

# They come with a clone and a Space. An installed wheel has none, and offers none.
_SAMPLES = Path(__file__).parents[2] / "assets" / "reports"
_PLACEHOLDER = (
    "A whole issue, in any language: curl commands, request bodies, OpenAI SDK calls, LLaMA-Factory YAML, "
    "OpenCompass configs, transformers scripts, tracebacks."
)


class PasteTab:
    def __init__(self) -> None:
        small: dict[str, Any] = {"scale": 0, "min_width": 0}
        with gr.Row(elem_id="wb-paste"):
            with gr.Column(min_width=320):
                self._text = gr.Textbox(
                    label="Report",
                    info="Importing runs nothing and contacts no host. Keys are dropped.",
                    placeholder=_PLACEHOLDER,
                    lines=20,
                    max_lines=20,
                    autoscroll=False,
                    elem_classes="wb-yaml",
                )
                with gr.Row(elem_classes="wb-paste-buttons"):
                    self._read = gr.Button("Import", variant="primary", **small)
                    self._samples = {
                        gr.Button(f"Sample: {path.stem}", size="sm", **small): path.read_text(encoding="utf-8")
                        for path in sorted(_SAMPLES.glob("*.md"))
                    }
            with gr.Column(min_width=320):
                with gr.Row(elem_classes="wb-paste-buttons"):
                    self._review = gr.Button("Review the case in the form", interactive=False, **small)
                    self._replay = gr.Button("Review a replay of the output", interactive=False, **small)
                # The template is constant because Gradio evaluates it as code.
                script = viewer.dom_script() + (files("workbench.web") / "paste.js").read_text(encoding="utf-8")
                self._account = gr.HTML(html_template="<div></div>", js_on_load=script, apply_default_css=False)

    def connect(self, context: PageContext) -> None:
        # Both read the text again, since it may have been edited after the import.
        def review(text: str) -> Filled:
            imported, shown = self._imported(text)
            if imported is None:
                return shown
            needed = " ".join(imported.account.get("Still needed", [])).replace("`", "")
            then = f"Still needed: {needed}" if needed else "Check it, then press Run."
            return shown | context.review(
                imported.case, f"The report's case is in the form, and nothing has run. {then}"
            )

        def replay(text: str) -> Filled:
            imported, shown = self._imported(text)
            if imported is None or imported.replay is None:
                return shown
            return shown | context.review(
                imported.replay, f"The replay is in the form. It {imported.replay_shows}.".replace("`", "")
            )

        outputs = [self._account, self._review, self._replay]
        self._read.click(self._shown, self._text, outputs, **QUIET)
        for button, text in self._samples.items():
            button.click(
                lambda text=text: {self._text: text} | self._shown(text), None, [self._text, *outputs], **QUIET
            )
        self._review.click(review, self._text, [*context.review_outputs, *outputs], **QUIET)
        self._replay.click(replay, self._text, [*context.review_outputs, *outputs], **QUIET)

    def _shown(self, text: str | None) -> Filled:
        return self._imported(text)[1]

    def _imported(self, text: str | None) -> tuple[Imported | None, Filled]:
        imported = None
        try:
            imported = read_report(text or "")
            replay = {"Replay": [f"A replay {imported.replay_shows}."]} if imported.replay else {}
            shown: dict[str, object] = {"account": imported.account | replay, "case": format_settings(imported.case)}
            marks = [each and {"severity": each.severity, "textFinding": each.code} for each in imported.findings]
            shown["marks"] = {IN_THE_OUTPUT: marks}
        except WorkbenchError as error:
            shown = {"refusal": str(error)}
        return imported, {
            self._account: json.dumps(shown),
            self._review: gr.update(interactive=imported is not None),
            self._replay: gr.update(interactive=bool(imported and imported.replay)),
        }
