import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.export.samples import FORMAT_1, format_1, leaves, replaced, saying
from workbench import WorkbenchError, load_trace, save_trace
from workbench.cli import render
from workbench.cli.commands import app
from workbench.export.export import Shareable
from workbench.export.formats import Format
from workbench.export.side_by_side import open_traces, side_by_side
from workbench.export.table import token_table
from workbench.export.view import ViewEncoder
from workbench.inputs.cases import build_case
from workbench.text.spreadsheet import as_csv
from workbench.web.message_log import MessageLog


def workbench(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("form", "file", "opening"),
    [("html", "r.html", "<!doctype"), ("markdown", "r.md", "## "), ("script", "r.py", '"""'), ("trace", "r.json", "{")],
)
def test_the_format_1_trace_goes_out_in_every_format(tmp_path, form, file, opening):
    printed, saved = (
        workbench("report", FORMAT_1, "--format", form),
        workbench("report", FORMAT_1, "-o", tmp_path / file),
    )
    assert (printed.exit_code, saved.exit_code, saved.stdout) == (1, 1, "")
    assert printed.stdout.startswith(opening)
    assert printed.stdout == (tmp_path / file).read_text(encoding="utf-8")


def test_options_pick_the_lane_and_leave_out_text():
    assert "RECORDED_WITH = 'json'" in workbench("report", FORMAT_1, "--format", "script", "--lane", "json").stdout
    assert "large language" in workbench("report", FORMAT_1).stdout
    assert "large language" not in workbench("report", FORMAT_1, "--no-text").stdout


def test_bad_requests_are_refused_and_nothing_is_lost(tmp_path):
    save_trace(format_1(), file := tmp_path / "trace.json")
    before = file.read_bytes()
    for arguments, words in {
        (file, "-o", file): "would overwrite the trace",
        (file, "-o", tmp_path): "it is a folder",
        (file, "--lane", "ai"): "--format script",
        (tmp_path / "none.json",): "Cannot read",
    }.items():
        done = workbench("report", *arguments)
        assert (done.exit_code, words in done.stderr) == (2, True)
    assert file.read_bytes() == before


def test_two_traces_stand_side_by_side_and_say_how_they_differ(tmp_path):
    mine = format_1()
    mine.lanes = [mine.lanes[1].model_copy(update={"name": "plain"}), mine.lanes[2]]
    mine.findings, mine.diagnoses, mine.environment = [], [], mine.environment | {"gpu": "H100"}
    save_trace(mine, tmp_path / "mine.json")
    both = open_traces(FORMAT_1, tmp_path / "mine.json")
    assert [lane.name for lane in both.lanes[:4]] == [
        "four-lanes: plain",
        "mine: plain",
        "four-lanes: json",
        "mine: json",
    ]
    machines, plain, same = both.about.splitlines()
    assert machines.endswith("They differ in gpu none (four-lanes) and H100 (mine).")
    assert 'system "You are a helpful assistant" against "You are a helpful AI assistant"' in plain
    assert plain.endswith("another prompt from token 7; another reply from token 0.")
    assert same.endswith("the same settings; the same prompt tokens; the same reply.")
    assert {each.lane for each in both.findings if each.code == "nonfinite-logits"} == {"four-lanes: plain"}
    assert build_case(both.case).resolved()["mine: plain"].system == "You are a helpful AI assistant"
    assert "`mine: plain`" in workbench("report", FORMAT_1, tmp_path / "mine.json").stdout


def test_what_cannot_be_compared_is_said():
    hidden = side_by_side(Shareable(format_1(), with_text=False).trace, format_1(), ("a", "a"))
    assert "a: plain and a (2): plain: the same settings; text left out" in hidden.about
    with pytest.raises(WorkbenchError, match="b is a check"):
        side_by_side(format_1(), format_1().model_copy(update={"audit_only": True}), ("a", "b"))


def small_document():
    trace, other = format_1(), saying("text")
    first = trace.lanes[0]
    first.peaks.values, first.peaks.where = (
        [row[:3] for row in rows] for rows in (first.peaks.values, first.peaks.where)
    )
    trace.lanes = [first, other.lanes[1]]
    trace.findings, trace.diagnoses = [trace.findings[0], other.findings[0]], trace.diagnoses[:1]
    trace.findings[1].lane, trace.findings[1].start = "b", None
    return trace.model_dump(mode="json")


DOCUMENT = small_document()
ODD = [
    None,
    True,
    0,
    -1,
    1,
    2**53 - 1,
    10**400,
    1e308,
    -1e308,
    5e-324,
    "@inf",
    "",
    "x",
    "\n",
    [],
    [None],
    [[]],
    [{}],
    {},
    {"": []},
]


def survives(document, file):
    file.write_text(json.dumps(document).replace('"@inf"', "1e999"))
    try:
        trace = load_trace(file)
    except WorkbenchError:
        return
    both = side_by_side(trace, trace, ("a", "b"))
    render.report(both)
    MessageLog().add(ViewEncoder().update(both))
    as_csv(token_table(trace))
    for with_text in (True, False):
        shareable = Shareable(trace, with_text=with_text)
        shareable.case()
        for form, lane in [
            *((form, None) for form in Format),
            *((Format.SCRIPT, each.name) for each in trace.lanes[1:]),
        ]:
            try:
                file = shareable.export(form, lane)
            except WorkbenchError:
                assert form is Format.SCRIPT
                continue
            if file.file_name.endswith(".py"):
                compile(file.text, file.file_name, "exec")


@settings(max_examples=80)
@given(st.sampled_from(list(filter(None, leaves(DOCUMENT)))), st.sampled_from(ODD))
def test_a_damaged_trace_gives_a_result_or_our_own_error(tmp_path_factory, place, value):
    survives(replaced(DOCUMENT, place, value), tmp_path_factory.getbasetemp() / "damaged.json")
