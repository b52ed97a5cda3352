import random

import pandas as pd
import pytest

from tests.evaluations.files import BANGS, FORMATS, jsonl, saved, scanned
from workbench.analysis import gathering
from workbench.inputs.evaluations import rates
from workbench.inputs.evaluations.folders import sources_in
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.evaluations.scanner import scan_sources
from workbench.schema.errors import WorkbenchError


def rows(lengths, broken):
    return jsonl(
        {"prompt": "p" * length, "reply": BANGS if broken(row, length) else "Fine."}
        for row, length in enumerate(lengths)
    )


LENGTHS = random.Random(0).choices(range(1, 80), k=200)


def test_each_bands_figures_equal_a_count_of_its_rows(tmp_path):
    scan = scanned(tmp_path, rows(LENGTHS, lambda row, length: (row + length) % 7 == 0))
    for table, pick in ((gathering.by_prompt_length(scan.rows), 1), (rates.by_position(scan), 0)):
        assert (len(table), table["rows"].sum()) == (10, 200)
        for band in table.to_dict("records"):
            inside = [pair for pair in enumerate(LENGTHS) if band["from"] <= pair[pick] <= band["to"]]
            faulty = sum(sum(pair) % 7 == 0 for pair in inside)
            assert (band["rows"], band["faulty"], band["rate"]) == (len(inside), faulty, faulty / len(inside))


def test_faults_that_gather_are_pointed_out(tmp_path):
    (short,) = rates.patterns(scanned(tmp_path, rows(LENGTHS, lambda row, length: length < 27)))
    count = sum(length < 27 for length in LENGTHS)
    assert short.startswith(f"With prompts under 27 characters, {count} of {count} rows (100%) are faulty.")
    (late,) = rates.patterns(scanned(tmp_path, rows(LENGTHS, lambda row, length: row >= 163)))
    assert late == "Before row 163, 0 of 163 rows (0%) are faulty. From there on, 37 of 37 rows (100%)."


def test_scattered_faults_make_no_pattern():
    chance = random.Random(0)
    for rate in (0.002, 0.05, 0.5) * 30:
        columns = {"row": range(2000), "prompt_length": chance.choices(range(500), k=2000), "file": 0}
        table = pd.DataFrame(columns | {"faulty": [chance.random() < rate for _ in range(2000)]})
        assert gathering.length_pattern(table) + gathering.position_pattern(table) == []


def test_unknown_prompts_have_no_length_rather_than_zero(tmp_path):
    scan = scanned(tmp_path, jsonl([{"reply": BANGS}]))
    assert gathering.by_prompt_length(scan.rows).empty
    assert scan.faults[0].prompt_length is None


def test_several_files_share_bands_of_position_and_a_limit_on_rows(tmp_path):
    saved(tmp_path, rows([5] * 100, lambda row, _: row >= 90), "a.jsonl")
    saved(tmp_path, rows([5] * 20, lambda row, _: row >= 18), "b.jsonl")
    last = rates.by_position(scan_sources(sources_in([tmp_path]), Columns())).to_dict("records")[-1]
    assert last == {"from": 90, "to": 100, "rows": 12, "faulty": 12, "rate": 1}
    limited = scan_sources(sources_in([tmp_path]), Columns(), max_rows=110)
    assert (len(limited.rows), [name[-7:] for name, _ in limited.skipped]) == (100, ["b.jsonl"])
    with pytest.raises(WorkbenchError, match="limit on rows"):
        scan_sources(sources_in([saved(tmp_path, FORMATS["pairs.csv"], "c.csv")]), Columns(), max_rows=3)
