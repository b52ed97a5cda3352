"""What commit 296018b saved opens whole.

That commit's code wrote every file here, from tiny random models and a stub server. Never write them again with newer
code. `cases-as-read.json` holds each case as that commit read it.
"""

import json
from pathlib import Path

import pytest

from tests.support.command import invoke
from tests.support.models import ROOT
from tests.support.traces import holds
from workbench import Case, load_case, load_trace, save_trace
from workbench.web.hosting.links import case_in

HERE = Path(__file__).parent
TRACES = [ROOT / "assets" / "traces" / "four-lanes.json", *sorted(HERE.glob("traces/*.json"))]
each_trace = pytest.mark.parametrize("file", TRACES, ids=lambda file: file.stem)


def read(file):
    return json.loads(file.read_text(encoding="utf-8"))


@each_trace
def test_a_trace_opens_and_saves_again_with_every_field(file, tmp_path):
    trace, saved = load_trace(file), read(file)
    assert holds(trace.model_dump(mode="json"), saved)
    save_trace(trace, tmp_path / "again.json")
    assert holds(read(tmp_path / "again.json"), saved)


def unread(value):
    """The names of fields that are only carried along, as those of a later release are."""
    if isinstance(value, list):
        return {name for each in value for name in unread(each)}
    return {*value.model_extra, *unread([*vars(value).values()])} if hasattr(value, "model_extra") else set()


@each_trace
def test_every_field_of_a_trace_is_still_read(file):
    assert unread(load_trace(file)) == set()


@each_trace
@pytest.mark.parametrize("command", ["show", "report --format html", "report --format markdown", "report --no-text"])
def test_a_trace_is_shown_and_reported_with_its_faults(file, command):
    result = invoke(*command.split(), file)
    errors = {each["code"] for each in read(file)["findings"] if each["severity"] == "error"}
    assert result.exit_code == bool(errors)
    assert [code for code in errors if code not in result.stdout] == []


@pytest.mark.parametrize(("name", "settings"), read(HERE / "cases-as-read.json").items())
def test_a_case_opens_with_every_setting(name, settings):
    assert load_case(HERE / "cases" / name).model_dump(mode="json") == settings


def test_a_link_opens_its_case():
    link = (
        "z.eNqrVsrNT0nNUbJSyi9IzUvM1E3Oz80tzcssqdRPLygxUtJRKijKzy0oASrwSM3JyQcK5CTmpRYrWUVXKxVXFpek5gKlnFIVkooyU9OUanWqa"
        "2NrAfRkHVE"
    )
    assert case_in(link) == Case(model="openai-community/gpt2", prompt="Hello", lanes=[{"system": "Be brief"}, {}])
