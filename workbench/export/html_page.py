"""A trace as one HTML file that draws itself with the page's viewer and fetches nothing."""

import base64
import hashlib
import json

from workbench.analysis.verdict import run_verdict
from workbench.export import viewer
from workbench.export.printable_json import printable_json
from workbench.export.rendering import load_template
from workbench.export.view import ViewEncoder
from workbench.schema.trace import Trace
from workbench.text.display import escape_controls


def html_page(trace: Trace) -> str:
    script = viewer.script() + load_template("report.js").render()
    style = viewer.stylesheet() + load_template("report.css").render()
    data = printable_json(json.dumps(ViewEncoder().update(trace), separators=(",", ":"), ensure_ascii=False))
    return load_template("report.html", escape_controls=escape_controls, digest=_digest).render(
        verdict=run_verdict(trace),
        findings=trace.findings,
        script=script,
        style=style,
        # With no `<`, nothing in the data can close its element or open a comment.
        data=data.replace("<", "\\u003c").replace(">", "\\u003e"),
    )


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
