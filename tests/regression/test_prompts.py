import json

import pytest
import yaml
from typer.testing import CliRunner

from tests.evaluations.files import BANGS, jsonl, saved
from workbench import WorkbenchError, load_case
from workbench.cli.commands import app
from workbench.inputs.prompt_rows import read_prompts

ROWS = [{"prompt": "Capital of France?", "expect": {"contains": "Paris"}}, {"prompt": "Größe, 程?"}]


def read(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return read_prompts(str(folder / name))


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.jsonl", "\n".join(map(json.dumps, ROWS)), "utf-8"),
        ("a.json", json.dumps(ROWS, indent=1), "utf-16"),
        ("a.csv", "Question;Contains\r\nCapital of France?;Paris\r\nGröße, 程?;\r\n", "utf-8-sig"),
        ("a.csv", 'prompt,expect\nCapital of France?,contains: Paris\n"Größe, 程?",\n', "utf-8"),
    ],
)
def test_every_form_gives_the_same_rows(tmp_path, name, text, encoding):
    assert [row.model_dump() for row in read(tmp_path, name, text, encoding).rows] == ROWS


def test_text_has_a_prompt_a_line_and_one_column_needs_no_separator(tmp_path):
    for name, text in (
        ("a.txt", "One, two\r\n\r\nThree\r\n"),
        ("a.jsonl", '"One, two"\n"Three"'),
        ("a.csv", 'prompt\n"One, two"\nThree'),
    ):
        assert [row.prompt for row in read(tmp_path, name, text).rows] == ["One, two", "Three"]


def test_a_logged_reply_is_not_part_of_the_prompt_and_unused_columns_are_named(tmp_path):
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    prompts = read(tmp_path, "a.jsonl", json.dumps({"conversations": turns, "system": "Be kind.", "answer": "Hello"}))
    assert [(each.role, each.content) for each in prompts.rows[0].messages] == [("system", "Be kind."), ("user", "Hi")]
    assert "`answer`" in prompts.notes[0]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.jsonl", '{"prompt": "Hi"}\n{"prompt": "cut\n{"prompt": "Hi"}', "a.jsonl: line 2"),
        ("a.csv", "topic,mood\ncats,good", "`topic`, `mood`"),
        ("a.csv", "prompt,matches\nHi,(", "line 2.*regular expression"),
        ("a.csv", "prompt,contains\n", "no prompts"),
        ("a.txt", "Hi\n" * 10_001, "10,000"),
    ],
    ids=range(5),
)
def test_a_row_that_cannot_be_read_refuses_the_file(tmp_path, name, text, words):
    with pytest.raises(WorkbenchError, match=words):
        read(tmp_path, name, text)


def test_a_scans_faulty_rows_become_a_test(tmp_path):
    rows = [{"prompt": f"Q{row}", "system": f"S{row}", "reply": BANGS if row % 2 else "Fine."} for row in range(4)]
    words = [
        "scan",
        saved(tmp_path, jsonl(rows), "rows.jsonl"),
        "--as-test",
        "--model",
        "m",
        "-o",
        tmp_path / "case.yaml",
    ]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    assert [[turn.content for turn in row.messages] for row in load_case(tmp_path / "case.yaml").prompts] == [
        ["S1", "Q1"],
        ["S3", "Q3"],
    ]
    assert yaml.safe_load((tmp_path / "case.yaml").read_text()).keys() == {"model", "prompts"}


@pytest.mark.parametrize(("first", "pairs"), [(0, [([0, 1, 2, 3, 4, 5, 6], [19])]), (100, [])])
def test_two_files_are_paired_by_their_prompts_in_any_order_and_shards_are_not(tmp_path, first, pairs):
    before = [{"prompt": f"Q{first + row}", "reply": BANGS if row == 0 else "Fine."} for row in range(20)]
    after = [{"prompt": f"Q{row}", "reply": BANGS if row > 12 else "Fine."} for row in reversed(range(20))]
    files = [
        str(saved(tmp_path, jsonl(rows), name)) for rows, name in ((before, "before.jsonl"), (after, "after.jsonl"))
    ]
    found = json.loads(CliRunner().invoke(app, ["scan", *files, "--json"]).stdout)["pairs"]
    assert [(each["broke"], each["fixed"]) for each in found] == pairs
    assert ("Faults in 8 of 40" in CliRunner().invoke(app, ["scan", *files]).stdout) == (not pairs)


def test_numbers_stay_as_typed_and_flags_are_read(tmp_path):
    (tmp_path / "case.yaml").write_text(
        "model: m\nprompts: [1.10]\nexpect: {contains: [007, no], ends: true, json: {maximum: 3}}"
    )
    case = load_case(tmp_path / "case.yaml")
    assert (case.prompts, case.expect) == (["1.10"], {"contains": ["007", "no"], "ends": True, "json": {"maximum": 3}})
    assert read(tmp_path, "a.csv", "prompt,contains,ends\nHi,007,TRUE").rows[0].expect == {
        "contains": "007",
        "ends": True,
    }
