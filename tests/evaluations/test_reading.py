import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluations.files import (
    BANGS,
    FORMATS,
    FOUND,
    KEYED,
    PAIRS,
    RECORDS,
    bad_lines,
    chat,
    found,
    jsonl,
    prediction,
    sample,
    scanned,
    table,
)
from workbench.inputs.evaluations import source, summary
from workbench.inputs.evaluations.cases import row_as_case
from workbench.inputs.evaluations.rows import Columns
from workbench.inputs.settings_text import format_settings
from workbench.schema.errors import WorkbenchError

SAVED_AS = {
    "plain": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "fenced": lambda text: f"```\n{text}\n```\n".encode(),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_rows(tmp_path, name, saved_as):
    scan = scanned(tmp_path, SAVED_AS[saved_as](FORMATS[name]), name)
    assert (found(scan), bad_lines(scan)) == (FOUND, [])
    assert list(scan.rows["prompt_length"]) == [len(prompt) for prompt, _ in PAIRS]


@pytest.mark.parametrize(
    "bad",
    [
        '{"prompt": "a", "resp',
        "not JSON",
        "1 2",
        '{"response": "a"}}',
        "[1]",
        '{"prompt": "a"}',
        '{"response": null}',
        "[" * 9_999,
    ],
)
@pytest.mark.parametrize("at", [0, 2])
def test_a_bad_line_is_reported_and_keeps_its_row_number(tmp_path, bad, at):
    lines = FORMATS["pairs.jsonl"].splitlines()
    lines[at] = bad
    scan = scanned(tmp_path, "\n".join(lines))
    assert (found(scan), bad_lines(scan)) == (FOUND, [at + 1])


def test_many_bad_lines_at_the_top_do_not_hide_the_rows_below(tmp_path):
    scan = scanned(tmp_path, "loading\n" * 500 + FORMATS["pairs.jsonl"])
    assert [fault.line for fault in scan.faults] == [502, 504]


@pytest.mark.parametrize("indent", [None, 0, 4])
@pytest.mark.parametrize("document", [KEYED, list(KEYED.values())], ids=["keyed", "array"])
@pytest.mark.parametrize("damage", ['"八。', "八。", '"八。" "and"'])
def test_a_broken_record_in_a_document_ends_the_reading_and_says_so(tmp_path, document, indent, damage):
    text = json.dumps(document, indent=indent, ensure_ascii=False).replace('"八。"', damage)
    scan = scanned(tmp_path, text, "rows.json")
    assert (found(scan), scan.is_whole) == (FOUND[:1], False)
    (bad,) = scan.files[0].bad_rows
    assert bad.row == 2
    assert "Nothing after it was read" in bad.problem


def test_a_document_cut_anywhere_keeps_its_whole_rows_and_says_so(tmp_path):
    text = FORMATS["predictions.json"]
    for end in range(text.index('"2"'), len(text) - 1, 7):
        scan = scanned(tmp_path, text[:end], "rows.json")
        assert found(scan)[0] == FOUND[0]
        assert scan.files[0].unreadable == 1


@pytest.mark.parametrize(
    ("encoding", "separator", "reply"),
    [
        ("cp1252", ";", "Le café est très apprécié, n’est-ce pas ? Voilà une réponse complète."),
        ("gbk", ",", "长城位于中国北方，是世界上最长的古代防御工程。"),
        ("cp1251", ";", "Москва является столицей России и крупнейшим городом страны."),
        ("cp932", ",", "東京は日本の首都であり、最も人口の多い都市です。"),
    ],
)
def test_excels_csv_reads_right_in_any_locale(tmp_path, encoding, separator, reply):
    lines = [("prompt", "reply"), (reply, reply), (reply, BANGS)]
    scan = scanned(tmp_path, "\r\n".join(separator.join(line) for line in lines).encode(encoding), "rows.csv")
    assert [(fault.row, fault.prompt) for fault in scan.faults] == [(1, reply)]
    assert scan.is_whole


def test_an_unclosed_quote_is_an_error_that_says_how_far_it_reaches(tmp_path):
    scan = scanned(tmp_path, f'prompt,reply\nb,{BANGS}\na,"never closed\nc,d\ne,f\n', "rows.csv")
    assert (bad_lines(scan), scan.is_whole) == ([3], False)
    assert "runs to line 5" in scan.files[0].bad_rows[0].problem


@pytest.mark.parametrize(
    "row",
    [
        {"pred": "A", "output": BANGS},
        {"pred": "A", "code": [BANGS], "answer": "7"},
        {"answer": "42", "qwen2.5-7b": BANGS},
        {"output": "The gold answer, in a whole sentence.", "gen": BANGS},
        {"pred": None, "model_outputs": BANGS},
        {"prediction": "B", "raw": BANGS},
    ],
    ids=lambda row: " ".join(row),
)
def test_a_doubtful_choice_of_column_hides_no_fault(tmp_path, row):
    scan = scanned(tmp_path, jsonl([{"question": "Which?"} | row] * 2))
    assert found(scan) == [(0, "collapsed-distribution"), (1, "collapsed-distribution")]


def test_a_key_in_a_row_reaches_neither_the_table_nor_the_case(tmp_path):
    row = {"prompt": "Log in with api_key=a8f3k2j9x7q1z5", "reply": f"Using a8f3k2j9x7q1z5{BANGS}"}
    scan = scanned(tmp_path, jsonl([row]), "rows.jsonl")
    case = row_as_case(tmp_path / "rows.jsonl", 0, Columns())
    assert scan.faults
    assert "a8f3k2" not in f"{summary.faults_csv(scan)} {summary.document(scan)} {case}"


def test_an_objects_keys_number_its_rows(tmp_path):
    assert found(scanned(tmp_path, json.dumps(dict(reversed(KEYED.items()))), "rows.json")) == FOUND


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("// a run\n" + FORMATS["pairs.jsonl"].replace("}\n", "},\n\n"), "comment.jsonl"),
        ("Results of March\n" + FORMATS["predictions.json"], "titled.json"),
        (f'prompt\treply\na\t"Yes" she said\nb\t{BANGS}\nc\td\ne\t\n', "unquoted.tsv"),
        (f'prompt, reply\na, "b, c"\nb, {BANGS}\nc, d\ne, \n', "spaced.csv"),
        (table([("prompt", "reply"), ("a " * 100_000, "b"), *PAIRS[1:]]), "long-cell.csv"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, text, name):
    scan = scanned(tmp_path, text, name)
    assert (found(scan), bad_lines(scan)) == (FOUND, [])


@pytest.mark.parametrize("bad", [b'a,"quoted" and more', b"a,b,c", b"alone"])
def test_a_bad_table_row_is_reported_by_line(tmp_path, bad):
    scan = scanned(tmp_path, b"prompt,reply\n" + bad + f'\nb,{BANGS}\nc,"d\ne"\nf,\n'.encode(), "rows.csv")
    assert (found(scan), bad_lines(scan)) == (FOUND, [2])
    assert [fault.line for fault in scan.faults] == [3, 6]


def test_ambiguous_columns_are_refused_until_one_is_named(tmp_path):
    text = table([("text", "response", "prediction"), ("a", BANGS, "A")])
    with pytest.raises(WorkbenchError, match=r"`response` and `prediction` could each.*reply column"):
        scanned(tmp_path, text, "rows.csv")
    scan = scanned(tmp_path, text, "rows.csv", reply="Response", prompt="text")
    assert [(fault.code, fault.prompt) for fault in scan.faults] == [("collapsed-distribution", "a")]


def test_the_expected_answer_is_not_taken_for_the_reply(tmp_path):
    rows = [{"question": "a", "answer": ""}, {"question": "b", "answer": "", "output": "", "predict": "Fine."}]
    scan = scanned(tmp_path, jsonl(rows))
    assert (found(scan), bad_lines(scan)) == ([], [1])


def test_a_nested_field_can_be_named(tmp_path):
    rows = [{"out": [{"said": reply}]} for _, reply in PAIRS]
    assert found(scanned(tmp_path, jsonl(rows), reply="out.0.said")) == FOUND


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "empty"),
        ("prompt,reply\n", "a.csv", "no rows"),
        ("Title\nleft;right\na;b\n", "a.csv", "columns are `left`, `right`"),
        ('{"accuracy": 0.5}', "a.json", "columns are `accuracy`"),
        ("{'prompt': 'a', 'reply': 'b'}", "a.jsonl", "Line 1: not valid JSON"),
        (gzip.compress(b"{}", mtime=0)[:-8] + bytes(8), "a.jsonl.gz", "gzip data is damaged"),
    ],
)
def test_a_file_with_nothing_to_read_is_refused_with_the_cause(tmp_path, content, name, cause):
    with pytest.raises(WorkbenchError, match=cause):
        scanned(tmp_path, content, name)


def test_a_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_SCAN_BYTES", 10)
    with pytest.raises(WorkbenchError, match="over the limit"):
        scanned(tmp_path, FORMATS["pairs.jsonl"])


def test_each_of_a_rows_predictions_is_checked_and_the_row_counts_once(tmp_path):
    scan = scanned(tmp_path, json.dumps({"0": prediction("a", ["Fine.", BANGS, BANGS]), "1": prediction("b", 3)}))
    assert [(fault.row, fault.sample) for fault in scan.faults] == [(0, 1)]
    assert list(scan.rows["faulty"]) == [True, False]


def test_lm_evals_filters_do_not_count_a_reply_twice(tmp_path):
    lines = [sample(row, *pair, filter=name) for name in ("strict", "loose") for row, pair in enumerate(PAIRS)]
    scan = scanned(tmp_path, jsonl(lines))
    assert (found(scan), len(scan.rows)) == (FOUND, 4)


def scored(number, score):
    requests = {f"gen_args_{index}": {"arg_0": "Q", "arg_1": choice} for index, choice in enumerate("AB")}
    return {"doc_id": number, "arguments": requests, "resps": [[["-1.5", "False"]], [[score, "True"]]]}


def perplexities(score):
    return {"label: A": {"prompt": "Q A", "PPL": 2.5}, "label: B": {"prompt": "Q B", "PPL": score}, "prediction": 0}


@pytest.mark.parametrize(
    "write",
    [
        lambda scores: jsonl(scored(number, score) for number, score in enumerate(scores)),
        lambda scores: json.dumps({number: perplexities(float(score)) for number, score in enumerate(scores)}),
    ],
    ids=["lm-eval", "OpenCompass"],
)
def test_log_likelihoods_are_not_replies_and_only_nan_is_a_fault(tmp_path, write):
    assert found(scanned(tmp_path, write(["-0.25", "nan", "-inf"]))) == [(1, "nonfinite-logits")]
    verdict = summary.verdict(scanned(tmp_path, write(["-0.25"])))
    assert (verdict.tone, verdict.text) == ("open", "No generated text to check in 1 row.")


def test_only_the_assistants_turns_are_judged_and_a_tool_call_is_not_empty(tmp_path):
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f"}}]}
    rows = [[*chat(BANGS, "Calm down."), call, *chat("", "Done.")], [*chat("a", BANGS), *chat("b", "Sorry.")]]
    scan = scanned(tmp_path, jsonl({"messages": turns} for turns in rows))
    assert [(fault.row, fault.sample, fault.prompt) for fault in scan.faults] == [(1, 0, "a")]


def test_a_finish_reason_says_whether_the_reply_was_cut_off(tmp_path):
    scan = scanned(tmp_path, jsonl({"reply": "程\ufffd", "finish_reason": why} for why in ("length", "stop")))
    assert [fault.severity for fault in scan.faults] == ["warning", "error"]


def survives(folder, content, name):
    try:
        scan = scanned(folder, content, name)
    except WorkbenchError:
        return
    assert json.loads(json.dumps(summary.document(scan), allow_nan=False, ensure_ascii=False).encode())["rows"] > 0
    assert summary.faults_csv(scan).encode()
    try:
        case = row_as_case(folder / name, int(scan.rows["row"][0]), Columns())
    except WorkbenchError:
        return
    assert isinstance(format_settings(case.settings).encode(), bytes)


junk = st.binary(max_size=3) | st.sampled_from([each.encode() for each in [*'"{}[],:\n\\“\0', "\\ud800", "NaN"]])


@given(st.sampled_from(sorted(FORMATS)), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), junk), max_size=4))
def test_any_damage_gives_a_scan_or_a_refusal(tmp_path, name, edits):
    data = FORMATS[name].encode()
    for at, length, new in edits:
        data = data[: at % len(data)] + new + data[at % len(data) + length :]
    survives(tmp_path, data, name)


CHAT_KEYS = ["prompt", "messages", "response", "role", "content", "tool_calls", "choices", "type", "text", "model"]
keys = st.sampled_from([*CHAT_KEYS, "origin_prompt", "prediction", "arguments", "resps", "arg_0", "arg_1", "until"])
leaves = st.none() | st.floats() | st.integers() | st.sampled_from(["", "assistant", "\ud800", BANGS, True])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=6)
bases = st.sampled_from([RECORDS[1], KEYED["1"], sample(0, "a", BANGS), {"messages": chat("a", BANGS)}])


@given(bases, st.data())
def test_any_shape_of_record_gives_a_scan_or_a_refusal(tmp_path, base, data):
    changed = base | data.draw(st.dictionaries(st.sampled_from(sorted(base)) | keys, values, max_size=3))
    survives(tmp_path, f"{json.dumps(changed)}\n{json.dumps(base)}", "rows.jsonl")


@pytest.mark.parametrize("name", ["qwen_response", "llm_answer", "raw_output", "response_1", "模型回答"])
def test_the_expected_answer_is_not_scanned_in_place_of_the_models(tmp_path, name):
    row = {"question": "9 times 8?", "answer": "72", "expected_output": "72", "extracted_answer": "", name: BANGS}
    assert found(scanned(tmp_path, jsonl([row]))) == [(0, "collapsed-distribution")]


def test_a_collapse_while_reasoning_is_not_a_mere_empty_reply(tmp_path):
    row = {"prompt": "9 times 8?", "response": {"choices": [{"message": {"content": None, "reasoning": BANGS}}]}}
    assert found(scanned(tmp_path, jsonl([row]))) == [(0, "collapsed-distribution")]


def test_a_title_that_is_named_like_a_reply_is_not_the_header(tmp_path):
    content = "March predictions\n" + table([("id", "reply"), (7, BANGS)])
    assert found(scanned(tmp_path, content, "rows.csv")) == [(0, "collapsed-distribution")]
