"""The page's layout. Each part builds its components where it is constructed, and is connected afterwards."""

from importlib.resources import files

import gradio as gr

from workbench.examples import EXAMPLES
from workbench.export import viewer
from workbench.policy.access import Access
from workbench.web.context import MAIN_TAB, PageContext
from workbench.web.details import Details
from workbench.web.export import Export
from workbench.web.file_buttons import FileButtons
from workbench.web.form import Form
from workbench.web.hosting.visitors import Presence
from workbench.web.landing import Landing
from workbench.web.message_log import missed
from workbench.web.paste import PasteTab
from workbench.web.running import connect_running
from workbench.web.scan_tab import ScanTab

TITLE = "Decode Workbench"
_DAY_S = 24 * 3600


def stylesheet() -> str:
    sheets = sorted((each for each in files("workbench.web").iterdir() if each.name.endswith(".css")), key=str)
    return "".join(each.read_text(encoding="utf-8") for each in sheets) + viewer.stylesheet()


def viewer_component() -> gr.HTML:
    # The template is constant because Gradio evaluates it as code. Values reach the script through `watch`.
    return gr.HTML(
        html_template="<div></div>",
        js_on_load=viewer.script() + (files("workbench.web") / "connect.js").read_text(encoding="utf-8"),
        server_functions=[missed],
        apply_default_css=False,
        elem_id="wb-viewer",
    )


def build_page(access: Access, presence: Presence) -> gr.Blocks:
    page = gr.Blocks(title=TITLE, analytics_enabled=False, fill_width=True, delete_cache=(3600, _DAY_S))
    with page:
        with gr.Row(elem_id="wb-header"):
            gr.HTML(f"<h1>{TITLE}</h1>", js_on_load=None, apply_default_css=False)
            with gr.Row(elem_id="wb-examples"):
                examples = {
                    name: gr.Button(each.title, size="sm", scale=0, min_width=0) for name, each in EXAMPLES.items()
                }
            file_buttons = FileButtons()
        with gr.Tabs(elem_id="wb-tabs") as tabs:
            with gr.Tab("Generate", id=MAIN_TAB):
                form = Form()
                with form.folds:
                    landing = Landing()
                export = Export()
                result = viewer_component()
                details = Details(file_buttons.header)
            with gr.Tab("Paste a report"):
                paste = PasteTab()
            with gr.Tab("Scan"):
                scan = ScanTab()
        context = PageContext(
            page, access, presence, tabs, form, result, details, starters=[form.run, form.check, *examples.values()]
        )
        connect_running(context, examples)
        details.connect(context.session)
        for part in (file_buttons, landing, export, paste, scan):
            part.connect(context)
        page.unload(context.leave)
    return page
