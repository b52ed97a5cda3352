"""What a tab shows when it opens, and the links that choose it. Nothing here starts a run."""

from functools import cache
from importlib.resources import as_file, files

import gradio as gr

from workbench.examples import FIRST_SHOWN, example_named
from workbench.inputs.traces import load_trace
from workbench.policy.public import PublicPolicy
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import Trace
from workbench.web.context import PageContext
from workbench.web.form import QUIET, Filled
from workbench.web.form_values import from_settings, to_case
from workbench.web.hosting.links import case_in, query_for
from workbench.web.session import notice, refusal

# Only the browser knows the address by which it reached us.
_COPY = """(query) => {
  if (!query) return "";
  const link = `${location.origin}${location.pathname}?${query}`;
  navigator.clipboard?.writeText(link).catch(() => {});
  return link;
}"""


class Landing:
    def __init__(self) -> None:
        with gr.Row(elem_id="wb-landing"):
            self._rules = gr.Markdown(visible=False, elem_id="wb-rules")
            self._copy = gr.Button("Copy link", size="sm", scale=0, min_width=0, elem_id="wb-copy-link")
        self._link = gr.Textbox(
            label="Link to the case. Opening it fills the form and runs nothing",
            interactive=False,
            visible="hidden",
            max_lines=1,
            buttons=["copy"],
            elem_id="wb-link",
        )

    def connect(self, context: PageContext) -> None:
        def arrive(request: gr.Request) -> Filled:
            public = context.access.public
            rules: Filled = {self._rules: gr.update(value=_rules(public), visible=True) if public else gr.skip()}
            try:
                return rules | _opened(context, dict(request.query_params), request)
            except WorkbenchError as error:
                return rules | {context.viewer: notice(refusal("The link could not be opened", error))}

        def link(filled: Filled) -> Filled:
            try:
                return {self._link: gr.update(value=query_for(to_case(context.form.read(filled))), visible=True)}
            except WorkbenchError as error:
                hidden = gr.update(value="", visible="hidden")
                return {self._link: hidden, context.viewer: notice(refusal("No link could be made", error))}

        context.then_details(context.page.load(arrive, None, [self._rules, *context.review_outputs], **QUIET))
        made = self._copy.click(link, context.form.inputs, [self._link, context.viewer], **QUIET)
        made.then(None, self._link, self._link, js=_COPY, **QUIET)


def _opened(context: PageContext, asked: dict[str, str], request: gr.Request) -> Filled:
    if "case" in asked:
        settings = case_in(asked["case"]).model_dump(mode="json")
        return context.review(settings, "The link's case is in the form. Check it, then press Run.")
    session = context.session(request)
    # A quick visitor may have pressed something already.
    if session.trace or session.is_running or not ("example" in asked or context.access.public):
        return {}
    name = asked.get("example", FIRST_SHOWN)
    example = example_named(name)
    filled = context.form.filled_with(from_settings(example.case.model_dump(mode="json"))) if "example" in asked else {}
    banner = {
        "title": "Recorded example.",
        "text": f"Nothing has run. Press “{example.title}” above to see it live.",
    }
    # Diagnose adds to a trace, so each visitor gets a copy.
    return filled | {context.viewer: session.show(_recording(name).model_copy(deep=True), {"banner": banner})}


@cache
def _recording(name: str) -> Trace:
    with as_file(files("workbench") / "recordings" / f"{name}.json") as file:
        trace = load_trace(file)
    return trace.model_copy(update={"about": f"Recorded earlier. {trace.about}"})


def _rules(public: PublicPolicy) -> str:
    models = ", ".join(f"`{entry}`" for entry in public.models)
    return f"This workbench is public. It loads {models}, up to {public.max_model_gb:g} GB."
