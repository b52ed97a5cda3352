"""The limits, their page in the manual, and any text as a case."""

import json
import os
import re
import signal
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models import ROOT
from tests.support.stock import case
from workbench import Case, WorkbenchError, load_case, load_trace, run, save_trace
from workbench.cli.live import run_with_progress
from workbench.inputs.cases import build_case, read_case
from workbench.inputs.disk import write_text
from workbench.inputs.settings_text import parse_settings
from workbench.policy.access import Access
from workbench.runner import run_job
from workbench.schema import limits

UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def test_the_manual_lists_every_limit_with_its_value():
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^- .+: ([\d,.]+) ?(\w*).*\(`(\w+)`\)$", page)
    listed = {name: float(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit, name in rows}
    assert listed == {name: value for name, value in vars(limits).items() if name.isupper()}


def laughs(first, each):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {each.replace('X', f'*a{n}')}\n" for n in range(80))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (laughs("[x, x]", "[X, X, X, X]"), "250,000 values"),
        (laughs("{k: v}", "{<<: [X, X, X, X]}"), "250,000 values"),
        (laughs("x" * 20_000, "[X, X]"), "16 MiB"),
        (laughs("x", "[X]"), "64 levels"),
        ("a: &a [*a]", "never ends"),
        ("a: &a x\nb: [" + "*a," * 1_001 + "]", "1,000 aliases"),
        ("a: " + "[" * 70 + "]" * 70, "64 levels"),
        ('{"a":' * 70 + "1" + "}" * 70, "64 levels"),
        (json.dumps({"force": [1] * 250_000}), "250,000 values"),
    ],
    ids=lambda text: text[:20],
)
def test_settings_that_would_swell_are_refused(text, words):
    with pytest.raises(WorkbenchError, match=words):
        parse_settings(text, "case.yaml")


def test_long_yaml_reads_the_same_without_the_slow_parser(monkeypatch):
    text = "model: m\nprompt: 1.10\nstop: [2, '3', 程]\nlanes:\n- &a {name: off}\n- {<<: *a, seed: null}\n"
    short, padding = parse_settings(text, "case.yaml"), "# note\n" * 10_000
    monkeypatch.delattr("yaml.scanner.Scanner.fetch_more_tokens")
    assert parse_settings(padding + text, "case.yaml") == short
    for wrong, words in {"a: b: c": "line 10001: not valid YAML", "a: " + "[" * 100_000: "64 levels"}.items():
        with pytest.raises(WorkbenchError, match=words):
            parse_settings(padding + wrong, "case.yaml")


def test_what_people_really_write_is_within_the_limits():
    shared = parse_settings("model: m\nprompt: p\nlanes:\n- &half {dtype: fp16}\n- {<<: *half, name: b}", "case.yaml")
    assert [lane.dtype for lane in build_case(shared).lanes] == ["float16"] * 2
    full = {"model": "m", "prompt": "word " * 500_000, "lanes": [{"force": [7] * limits.MAX_NEW_TOKENS}] * 8}
    Access().admit(build_case(parse_settings(json.dumps(full), "case.json")))


@pytest.mark.parametrize(
    "given",
    [
        {"prompt": "a" * 4_000_001},
        {"messages": [{"role": "user", "content": "a" * 2_000_001}] * 2},
        {"batch_with": ["a"] * 257},
    ],
)
def test_too_much_prompt_is_refused_before_any_model_is_looked_for(given):
    with pytest.raises(WorkbenchError, match="the limit is"):
        run(case("no/such/model", **given))


NAMES = [*Case.model_fields, "name", "role", "content", "tool_calls", "symptom", "output", "<<"]
TAGS = ["int", "float", "bool", "null", "str", "map", "seq", "set", "omap", "binary", "timestamp", "merge", "value"]
SCRAPS = ["&a", "*a", "[", "]", "{", "}", ",", "? ", "- ", ": ", "\n", "\n  ", "'", '"\\U99999999"', "|", "1", "x", "~"]
WORDS = st.sampled_from([*SCRAPS, *(f"!!{tag}" for tag in TAGS), "```", "\t", "---", "=", "9" * 5_000])
LINES = st.lists(
    st.tuples(st.sampled_from(NAMES), st.lists(WORDS, max_size=5).map(" ".join)).map(": ".join), max_size=3
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=3),
    max_leaves=6,
)
SETTINGS = st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=2)
FILES = st.one_of(
    st.binary(),
    st.text().map(str.encode),
    LINES.map(lambda lines: "\n".join(["model: m", "prompt: p", *lines]).encode()),
    SETTINGS.map(lambda more: json.dumps({"model": "m", "prompt": "p"} | more).encode()),
)


@settings(max_examples=600)
@given(FILES)
def test_any_file_gives_a_case_that_can_be_saved_or_our_error(tmp_path, content):
    (tmp_path / "case.yaml").write_bytes(content)
    with suppress(WorkbenchError):
        Access().admit(loaded := load_case(tmp_path / "case.yaml"))
        assert json.loads(loaded.model_dump_json())


def test_a_case_from_someone_else_is_not_matched_with_folders(tmp_path):
    (tmp_path / "secret").mkdir()
    (tmp_path / "case.yaml").write_text("model: secret\nprompt: p")
    assert read_case(tmp_path / "case.yaml").model == "secret"


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, failure):
    def fail(_):
        raise failure

    (file := tmp_path / "trace.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises((WorkbenchError, KeyboardInterrupt)):
        write_text(file, "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_saving_over_a_private_file_keeps_it_private(tmp_path):
    (file := tmp_path / "trace.json").touch(0o600)
    write_text(file, "new")
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("name", "presses"), [("SIGINT", 1), ("SIGINT", 2), ("SIGTERM", 1), ("SIGHUP", 1)])
def test_a_signal_keeps_the_partial_trace(small, tmp_path, name, presses):
    def job(**hooks):
        left = presses
        for trace in run_job(case(small, max_new_tokens=16_000), Access())(**hooks):
            yield trace
            while len(trace.lanes[0].tokens) and left:
                left -= 1
                signal.raise_signal(getattr(signal, name))

    trace, interrupted, _ = run_with_progress(job)
    save_trace(trace, tmp_path / "trace.json")
    (lane,) = load_trace(tmp_path / "trace.json").lanes
    assert (interrupted, lane.finish) == (True, "cancelled")
    assert 0 < len(lane.tokens) < 16_000
    assert lane.text == b"".join(lane.reply_bytes()).decode(errors="replace")
