import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import workbench
from tests.regression.conftest import BANGS, GOOD, answering, asked, on
from tests.support.command import write_case
from tests.support.stub_server import HANG, Status, saying
from workbench.cli.commands import app
from workbench.engines.interface import RunContext
from workbench.engines.server.failures import seconds_to_wait
from workbench.export.results.of_test import pairs_of, results_of_test
from workbench.policy.access import Access
from workbench.policy.public import PublicPolicy
from workbench.regression.cell_files import open_row
from workbench.regression.running import stream_test

PROMPTS = [f"Question {'x' * number}" for number in range(24)]
KEY = "sk-a8f3k2m9q1w7e5r4t6y8"


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def two_lanes(stub):
    """The export breaks on the 12 longest prompts, and the original on the shortest."""

    def pick(body):
        row = PROMPTS.index(asked(body))
        return BANGS if (row >= 12 if body["model"] == "export" else row == 0) else GOOD

    server, lanes = stub(answering(pick)), [{"name": name, "model": name} for name in ("original", "export")]
    return on(server, prompts=PROMPTS, reference="original", lanes=lanes)


def test_the_command_gives_each_cell_an_exit_code_and_junit(two_lanes, tmp_path):
    done = command("test", write_case(tmp_path, **two_lanes), "--json", "--junit", tmp_path / "junit.xml")
    results = json.loads(done.stdout)["results"]
    failed = [(each["row"], each["lane"]) for each in results if not each["passed"]]
    assert (done.exit_code, failed) == (1, [(0, "original"), *((row, "export") for row in range(12, 24))])
    assert (results[1]["text"], results[0]["findings"][0]) == ("".join(GOOD), "collapsed-distribution")
    suites = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [(each.get("name"), each.get("tests"), len(each.findall("*/failure"))) for each in suites] == [
        ("original", "24", 1),
        ("export", "24", 12),
    ]
    assert command("test", write_case(tmp_path, **two_lanes | {"prompts": PROMPTS[1:3]})).exit_code == 0


def test_rows_are_paired_with_the_reference_and_failures_are_placed_by_length(two_lanes):
    trace = workbench.test(workbench.Case(**two_lanes))
    (pair,) = pairs_of(trace, trace.grid)
    assert (pair.broke, pair.fixed, pair.p) == (list(range(12, 24)), [0], pytest.approx(28 / 2**13))
    paired, by_length, _ = results_of_test(trace, trace.grid).sentences
    assert "worse beyond chance" in paired
    assert by_length.startswith('With prompts under 21 characters in "export", 0 of 12')


def test_saved_results_open_and_export_and_a_row_can_be_diagnosed(two_lanes, tmp_path):
    case, saved = write_case(tmp_path, **two_lanes), tmp_path / "results.json"
    printed = command("test", case, "-o", saved).stdout
    assert f"workbench diagnose {case} --row 0" in printed
    for text in (
        command("show", saved).stdout,
        *(command("report", saved, "--format", form).stdout for form in ("html", "markdown")),
    ):
        assert "13 failed" in text
        assert "12 broke" in text
    assert "Question" not in command("report", saved, "--no-text", "--format", "trace").stdout
    row = open_row(tmp_path / "results.cells", 20, 0)
    assert [lane.text[:3] for lane in row.lanes] == ["The", "!!!"]
    again = json.loads(command("run", case, "--row", 20, "--json").stdout)
    assert [lane["text"] for lane in again["lanes"]] == [lane.text for lane in row.lanes]
    assert "workbench test" in command("run", case).stderr


def test_a_rows_expectation_comes_on_top_of_the_cases(stub):
    rows = ["a", {"prompt": "b", "expect": {"contains": "Rome"}}, {"messages": [{"role": "user", "content": "c"}]}]
    server = stub(answering(lambda body: ["Rome"] if asked(body) == "b" else GOOD))
    results = workbench.test(workbench.Case(**on(server, prompts=rows, expect={"contains": "Paris"}))).results
    assert [(each.passed, each.message) for each in results][:2] == [
        (True, ""),
        (False, 'The reply does not contain "Paris".'),
    ]


def test_repeats_have_other_seeds_and_a_second_test_has_the_same(stub):
    server = stub(answering(lambda body: BANGS if body["seed"] % 3 == 0 else GOOD))
    case = workbench.Case(**on(server, prompts=["a", "b"], temperature=1))
    first, second = (workbench.test(case, repeats=3) for _ in range(2))
    assert len({each.seed for each in first.results}) == 6
    assert [(each.seed, each.passed) for each in first.results] == [(each.seed, each.passed) for each in second.results]
    assert results_of_test(first, first.grid).sources[0].notes == ["The fault comes and goes in 2 rows."]


def test_four_requests_go_at_once(stub):
    together, running, most = threading.Barrier(4, timeout=20), set(), []

    def answer(body):
        running.add(asked(body))
        together.wait()
        most.append(len(running))
        together.wait()
        running.remove(asked(body))
        return saying(body, GOOD)

    trace = workbench.test(workbench.Case(**on(stub(answer), prompts=PROMPTS[:12])))
    assert (max(most), all(each.passed for each in trace.results)) == (4, True)


def test_retry_after_is_waited_for_and_every_retry_is_counted(stub):
    times, tries = [], Counter()

    def answer(body):
        tries[asked(body)] += 1
        times.extend([time.monotonic()] * (asked(body) == "once"))
        if asked(body) == "always" or tries[asked(body)] == 1:
            return Status(429, "slow down", {"Retry-After": int(asked(body) == "once")})
        return saying(body, GOOD)

    results = workbench.test(workbench.Case(**on(stub(answer), prompts=["once", "always"]))).results
    assert [(each.passed, each.retries) for each in results] == [(True, 1), (False, 5)]
    assert (tries, times[1] - times[0] >= 1) == ({"once": 2, "always": 6}, True)
    assert [seconds_to_wait(each) for each in ("2", "Thu, 01 Jan 2015 00:00:00 GMT", "soon", "")] == [2, 0, None, None]


def test_a_pause_of_hours_ends_the_test_and_keeps_what_was_done(stub, tmp_path):
    server = stub(
        lambda body: Status(429, "", {"Retry-After": 9_000}) if asked(body) == PROMPTS[9] else saying(body, GOOD)
    )
    done = command("test", write_case(tmp_path, **on(server, prompts=PROMPTS)), "-o", tmp_path / "out.json")
    kept = workbench.load_trace(tmp_path / "out.json")
    assert (done.exit_code, "9,000 s" in done.stderr, kept.grid.state, len(kept.results) > 5) == (
        2,
        True,
        "stopped",
        True,
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_and_a_kill_keep_the_finished_cells(stub, tmp_path, how):
    server = stub(lambda body: [HANG] if asked(body) == "hang" else saying(body, GOOD))
    case, saved = write_case(tmp_path, **on(server, prompts=[*PROMPTS[:6], "hang"])), tmp_path / "out.json"
    words = [sys.executable, "-m", "workbench", "test", case, "-o", saved, "--junit", tmp_path / "junit.xml"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        for _ in range(600):
            if saved.exists() and len(workbench.load_trace(saved).results) == 6 and server.hung.is_set():
                break
            time.sleep(0.1)
        process.send_signal(how)
    kept = workbench.load_trace(saved)
    assert (len(kept.results), kept.grid.state, process.returncode) == (
        6,
        "stopped",
        130 if how == signal.SIGINT else -9,
    )
    assert len(list((tmp_path / "out.cells").iterdir())) == 6
    assert ElementTree.parse(tmp_path / "junit.xml").find("*/*/skipped") is not None


def test_text_stays_text_and_keys_stay_out_of_every_file(stub, tmp_path):
    server = stub(answering(lambda _: ["]]></failure>\x1b\x00\uffff ", KEY]))
    case = write_case(tmp_path, **on(server, prompts=[f"<b>{KEY}" + " and" * 28], expect={"contains": "Paris"}))
    printed = command("test", case, "-o", tmp_path / "out.json", "--junit", tmp_path / "junit.xml").stdout
    assert "]]></failure>" in ElementTree.parse(tmp_path / "junit.xml").find("*/*/failure").text
    files = [each.read_text() for each in tmp_path.rglob("*.*") if each.is_file() and each != case]
    assert (len(files), [each for each in (printed, *files) if KEY[-8:] in each or "\x1b" in each]) == (3, [])


@pytest.mark.parametrize(
    ("prompts", "words"),
    [
        ("/etc/hostname", "opens no path"),
        (["Hi"] * 201, "limit is 200"),
        (
            [{"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}]}],
            "no path",
        ),
    ],
)
def test_public_mode_has_lower_limits_and_reads_no_file(stub, prompts, words):
    server = stub(answering(lambda _: GOOD))
    context = RunContext(Access(public=PublicPolicy(endpoints=(server.url,))))
    with pytest.raises(workbench.WorkbenchError, match=words):
        list(stream_test(workbench.Case(**on(server, prompts=prompts)), context))
    assert server.requests == []


def test_the_empty_schema_still_asks_for_json(stub):
    case = workbench.Case(**on(stub(answering(lambda _: GOOD)), prompts=["a"], expect={"json": {}}))
    assert [each.passed for each in workbench.test(case).results] == [False]


def test_rows_that_could_not_run_as_written_refuse_the_test_before_it_begins(stub, tmp_path):
    server = stub(answering(lambda _: GOOD))
    (file := tmp_path / "prompts.csv").write_text("system,prompt\n,hi\nAnswer in French,hi\n")
    with pytest.raises(workbench.WorkbenchError, match="Row 1 has a system prompt"):
        workbench.test(workbench.Case(**on(server, prompts=str(file), system="Be brief.")))
    image = {"type": "image_url", "image_url": {"url": str(tmp_path / "none.png")}}
    with pytest.raises(workbench.WorkbenchError, match="Row 1: Cannot read the image"):
        workbench.test(
            workbench.Case(**on(server, prompts=["a", {"messages": [{"role": "user", "content": [image]}]}]))
        )
    assert server.requests == []


def test_cells_that_fail_before_any_has_a_token_are_saved_too(stub, tmp_path):
    lanes = [{"name": "bad", "endpoint": stub(lambda _: Status(500, "down")).url}, {"name": "good"}]
    case = workbench.Case(**on(stub(answering(lambda _: GOOD)), prompts=["a", "b"], lanes=lanes))
    for _ in range(2):
        workbench.test(case, cells=tmp_path)
        assert len(list(tmp_path.iterdir())) == 4
