"""The manual says what the product does."""

import re
import shlex

import pytest

from tests.support import stock, traces
from tests.support.command import invoke
from tests.support.models import ROOT
from workbench.analysis import detect, kind, spans
from workbench.diagnosis import experiments as changes
from workbench.examples import EXAMPLES
from workbench.export.manual import pages
from workbench.inputs.issues import draft
from workbench.inputs.issues import reader as report

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = "tests/released/manual.md"


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_generated_pages_are_current():
    assert {name: text(f"docs/{name}") for name in pages()} == pages(), "run `make docs`"


def test_every_example_is_documented():
    assert [name for name in EXAMPLES if f"`{name}`" not in text("docs/usage.md")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_commands_and_the_python_sample_of_this_manual_and_the_released_one_run(tmp_path, monkeypatch, capsys):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    monkeypatch.chdir(tmp_path)
    lines = [line for page in (RELEASED, *PAGES) for line in re.findall(r"(?m)^workbench (.*)$", text(page))]
    # Recording an example again is the first command under another name.
    for command in [shlex.split(line) for line in dict.fromkeys(lines) if "recordings" not in line]:
        result = invoke(*command)
        has_faults = command[0] in ("diagnose", "compare", "report") or (
            command[0] == "scan" and "--row" not in command
        )
        assert result.exit_code == has_faults, (command, result.stderr)
    for sample in {re.search(r"(?s)```python\n(.*?)```", text(page))[1] for page in (RELEASED, "docs/usage.md")}:
        exec(sample, {})
        assert "error split-character strict" in capsys.readouterr().out


def test_the_contributing_pages_samples_pass_with_their_entries(request, monkeypatch, tiny_nan, tiny_lora):
    modules = (traces, stock, detect, kind, spans, changes, draft, report)
    names = {name: value for module in modules for name, value in vars(module).items()} | {"re": re}
    names["spans"] = traces.spans
    kinds, detectors = dict(kind.KINDS), list(kind.DETECTORS)
    request.addfinalizer(lambda: (kind.KINDS.pop("shouting"), kind.DETECTORS.pop()))
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", text("docs/contributing.md"))), names)
    assert (len(kind.KINDS), len(kind.DETECTORS)) == (len(kinds) + 1, len(detectors) + 1)
    monkeypatch.setitem(changes.EXPERIMENTS, "merging", names["merging"])
    monkeypatch.setitem(report.FORMATS, "an ollama command", names["read_ollama_run"])
    names["test_a_reply_in_capitals_is_shouting"]()
    names["test_a_merged_adapter_is_tried_unmerged"](tiny_nan, tiny_lora)
    names["test_an_ollama_command_becomes_a_server_lane"]()
