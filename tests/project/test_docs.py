"""The manual says what the product does."""

import re
import shlex

import pytest
from typer.testing import CliRunner

from tests.support.models import ROOT
from workbench.case import Settings
from workbench.cli.commands import app
from workbench.examples import EXAMPLES
from workbench.reports.manual import findings_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(name):
    return (ROOT / name).read_text(encoding="utf-8")


def test_the_findings_page_is_current():
    assert text("docs/findings.md") == findings_page(), "run `make docs`"


def test_every_setting_and_example_is_documented():
    assert [name for name in Settings.model_fields if f"`{name}`" not in text("docs/cases.md")] == []
    assert [name for name in EXAMPLES if f"`{name}`" not in text("docs/usage.md")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readmes_commands_and_the_python_sample_run(tmp_path, monkeypatch, capsys):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line) for line in re.findall(r"(?m)^workbench (.*)$", text("README.md"))]
    exits = {command[0]: CliRunner().invoke(app, command, catch_exceptions=False).exit_code for command in commands}
    assert exits == {"diagnose": 1, "run": 0, "show": 0, "check": 0, "explain": 0}
    exec(re.search(r"(?s)```python\n(.*?)```", text("docs/usage.md"))[1], {})
    assert "error split-character strict" in capsys.readouterr().out
