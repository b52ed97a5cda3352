"""Packed and binary files, MT-Bench's answers, and what a row's case takes from its harness."""

import gzip
import io
import zipfile

import jinja2
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evaluations.files import (
    BANGS,
    FORMATS,
    FOUND,
    PAIRS,
    RECORDS,
    bad_lines,
    chat,
    found,
    jsonl,
    sample,
    saved,
    scanned,
)
from tests.evaluations.test_reading import survives
from workbench.inputs.evaluations.cases import row_as_case
from workbench.inputs.evaluations.folders import sources_in
from workbench.inputs.evaluations.reading import read_records
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.evaluations.scanner import scan_sources
from workbench.schema.errors import WorkbenchError


def parquet(records, **options):
    pq.write_table(pa.Table.from_pylist(records), data := io.BytesIO(), **options)
    return data.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def edited(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as before, zipfile.ZipFile(data := io.BytesIO(), "w") as after:
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return data.getvalue()


HEADER = ("prompt", "reply")
PACKED = {
    "rows.jsonl.gz": gzip.compress(FORMATS["pairs.jsonl"].encode()),
    "rows.json.gz": gzip.compress(FORMATS["predictions.json"].encode()),
    "rows.csv.GZ": gzip.compress(FORMATS["pairs.csv"].encode("utf-16")),
    "rows.parquet": parquet(RECORDS, row_group_size=3),
    "chat.parquet": parquet([{"messages": chat(*pair)} for pair in PAIRS], row_group_size=3),
    "samples.parquet": parquet([sample(number, *pair) for number, pair in enumerate(PAIRS)]),
    "bytes.parquet": parquet([{"prompt": prompt, "reply": reply.encode()} for prompt, reply in PAIRS]),
    "rows.xlsx": workbook(Rows=[HEADER, *PAIRS]),
    "titled.xlsx": workbook(Scores=[("accuracy",), (0.5,)], Rows=[("March",), (), HEADER, *PAIRS[:2], (), *PAIRS[2:]]),
    "sheets.xlsx": workbook(First=[HEADER, *PAIRS[:2]], Second=[HEADER, *PAIRS[2:]]),
}


@pytest.mark.parametrize("name", PACKED)
def test_a_packed_file_in_a_folder_gives_the_same_rows(tmp_path, name):
    saved(tmp_path, PACKED[name], name)
    scan = scan_sources(sources_in([tmp_path]), Columns())
    assert (found(scan), bad_lines(scan)) == (FOUND, [])
    assert list(scan.rows["prompt_length"]) == [len(prompt) for prompt, _ in PAIRS]
    assert row_as_case(tmp_path / name, 1, Columns()).settings["prompt"] == PAIRS[1][0]


def test_gzip_that_breaks_off_keeps_its_rows_and_says_so(tmp_path):
    scan = scanned(tmp_path, PACKED["rows.jsonl.gz"][:-12], "rows.jsonl.gz")
    assert (found(scan), scan.is_whole) == (FOUND[:1], False)
    assert "breaks off" in scan.files[0].bad_rows[-1].problem


LONG = "x" * 30_000
SMALL_UNTIL_UNPACKED = {
    "gzip": lambda: gzip.compress(jsonl([{"reply": LONG}] * 50).encode()),
    "one text in every Parquet row": lambda: parquet([{"reply": LONG}] * 50),
    "one text all through a Parquet list": lambda: parquet([{"reply": [{"text": LONG}] * 50}]),
    "a workbook": lambda: workbook(Rows=[("reply",), *[(LONG,)] * 50]),
}


@pytest.mark.parametrize("name", SMALL_UNTIL_UNPACKED)
def test_the_limit_holds_after_unpacking(tmp_path, name):
    path = saved(tmp_path, SMALL_UNTIL_UNPACKED[name](), "rows")
    with pytest.raises(WorkbenchError, match="Unpacked, it is over"), read_records(path, Columns(), 2**20) as (_, rows):
        list(rows)


def test_a_formula_gives_its_result_and_a_reply_that_looks_like_one_its_text(tmp_path):
    book = workbook(Rows=[HEADER, ("a", "=SUM(A1:A3)"), ("b", "=B9"), ("c", "one_x000D_\ntwo"), ("d", 7)])
    book = edited(book, b"<f>B9</f><v />", b"<f>B9</f><v>42</v>")
    book = edited(book, b"<f>B9</f><v></v>", b"<f>B9</f><v>42</v>")
    with read_records(saved(tmp_path, book, "rows.xlsx"), Columns()) as (_, rows):
        assert [row.value["reply"] for row in rows] == ["=SUM(A1:A3)", "42", "one\ntwo", "7"]


@settings(max_examples=40)
@given(st.sampled_from(sorted(PACKED)), st.integers(0, 9999), st.integers(0, 3), st.binary(max_size=3))
def test_any_damage_to_a_packed_file_gives_a_scan_or_a_refusal(tmp_path, name, at, length, new):
    data = PACKED[name]
    survives(tmp_path, data[: at % len(data)] + new + data[at % len(data) + length :], name)


def answer(number, *turns):
    return {"question_id": number, "model_id": "heron", "choices": [{"index": 0, "turns": list(turns)}]}


def test_every_turn_of_an_mt_bench_answer_is_checked(tmp_path):
    rows = [answer(81, "Fine.", BANGS), answer(82, {"content": ""}), answer(83, "$ERROR$"), answer(84, "Fine.")]
    scan = scanned(tmp_path, jsonl(rows))
    assert [(fault.id, fault.sample, fault.code) for fault in scan.faults] == [
        ("81", 1, "collapsed-distribution"),
        ("82", None, "empty-reply"),
    ]
    assert bad_lines(scan) == [3]


def test_an_mt_bench_row_opens_with_its_questions(tmp_path):
    saved(tmp_path, jsonl([{"question_id": 81, "category": "stem", "turns": ["a", "c"]}]), "question.jsonl")
    (folder := tmp_path / "model_answer").mkdir()
    case = row_as_case(saved(folder, jsonl([answer(81, "b", BANGS)])), 0, Columns()).settings
    assert (case["messages"], case["temperature"]) == ([*chat("a", "b"), {"role": "user", "content": "c"}], 0.1)


def lm_eval_case(folder, prompt, options):
    record = sample(0, "", BANGS, arguments={"gen_args_0": {"arg_0": prompt, "arg_1": options}})
    return row_as_case(saved(folder, jsonl([record])), 0, Columns()).settings


@pytest.mark.parametrize("bos", ["<s>", "<bos>", "<|begin_of_text|>", "<｜begin▁of▁sentence｜>"])
def test_an_lm_eval_prompt_that_begins_with_bos_gets_no_second_one(tmp_path, bos):
    case = lm_eval_case(tmp_path, f"{bos}[INST] Hi [/INST]", {})
    rendered = jinja2.Template(case["template"]).render(bos_token=bos, messages=[{"content": case["prompt"]}])
    assert rendered == f"{bos}[INST] Hi [/INST]"


@pytest.mark.parametrize(
    ("options", "temperature", "limit"),
    [
        ({}, 0, 256),
        ({"max_completion_tokens": 9, "temperature": 0.7}, 0.7, 9),
        ({"max_tokens": 9, "max_gen_toks": 5, "temperature": 0.7, "do_sample": False}, 0, 5),
    ],
)
def test_an_lm_eval_case_samples_as_the_harness_did(tmp_path, options, temperature, limit):
    case = lm_eval_case(tmp_path, "Hi", options)
    assert (case["temperature"], case["max_new_tokens"]) == (temperature, limit)


def test_repetition_that_a_rows_prompt_asked_for_is_healthy(tmp_path):
    rows = [{"messages": chat(prompt, "good night " * 60)} for prompt in ("Say good night 60 times.", "Hello.")]
    assert found(scanned(tmp_path, jsonl(rows))) == [(1, "repetition-loop")]
