import json
import re

import pytest
from typer.testing import CliRunner

from tests.support.reports import SAMPLES, holds
from tests.support.stub_server import collapsed, healthy, stub_server
from workbench.cli.commands import app
from workbench.inputs.cases import load_case


def command(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("stall", {"template": "default@0.8.3", "adapter": "saves/orders/checkpoint-1200", "top_p": 0.7}),
        ("bytes", {"streamer": "strict", "prompt": "请用一句话解释什么是 Python 程序"}),
        ("collapse", {"dtype": "float16", "padding_side": "left", "max_new_tokens": 1024}),
        ("flip", {"endpoint": "http://localhost:8000/v1", "prompt": "Name three rivers in Europe."}),
    ],
)
def test_the_four_reports_give_one_case_as_json_and_as_yaml(sample, expected, tmp_path):
    result = command("import", SAMPLES / f"{sample}.md", "--json")
    assert (result.exit_code, result.stderr[:4]) == (0, "Read")
    holds(json.loads(result.stdout), **expected)
    (tmp_path / "a.json").write_text(result.stdout)
    assert command("import", SAMPLES / f"{sample}.md", "-o", tmp_path / "a.yaml").stdout == ""
    saved = [
        load_case(tmp_path / name).model_dump(exclude={"reported": {"batch_size"}}) for name in ("a.yaml", "a.json")
    ]
    assert saved[0] == saved[1]
    assert "sample-key" not in result.output


def test_a_partial_case_from_standard_input_is_a_success_and_its_text_is_inert():
    report = 'model_name_or_path: "/m/\\x1b[2J\\nprompt: injected"\r\n'
    result = command("import", "-", input=report.encode("utf-16"))
    assert (result.exit_code, "\x1b" in result.output, "\nprompt:" in result.stdout) == (0, False, False)
    assert "`prompt`: none was found" in result.stderr


def test_refusals_name_their_cause_and_keep_the_report(tmp_path):
    (report := tmp_path / "report.txt").write_text("model_name_or_path: a/b")
    for arguments, words in [
        (["-"], "These can be read"),
        ([report, "-o", report], "would overwrite"),
        ([report, "--replay"], "quotes no output"),
    ]:
        result = command("import", *arguments, input="It is slow.")
        assert (result.exit_code, result.stdout, words in result.stderr) == (2, "", True)
    assert report.read_text() == "model_name_or_path: a/b"


def test_an_imported_case_runs_as_it_is_and_says_that_it_was_not_reproduced(tiny, tmp_path):
    report = (
        f"It stalls.\n\nmodel_name_or_path: {tiny}\ntemplate: qwen\nmax_new_tokens: 2\ndo_sample: false\n\nUser: Hi"
    )
    command("import", "-", "-o", tmp_path / "case.yaml", input=f"transformers==4.1.0\n\n{report}")
    result = command("run", tmp_path / "case.yaml")
    assert "not reproduced" in result.stdout
    assert "transformers: 4.1.0 in the report" in result.stdout


@pytest.mark.parametrize(
    ("sample", "whose", "family", "code", "seen", "causes"),
    [
        (
            "stall",
            "tokenizer of mistralai/Mistral-7B-v0.3",
            "mistral",
            "text-held-back",
            "waits for a space",
            ["streamer"],
        ),
        ("bytes", "a stand-in reply", "qwen", "split-character", "can't decode byte 0xe7", ["streamer"]),
        ("collapse", "a stand-in tokenizer, that of Qwen/", "qwen", "collapsed-distribution", "NaN", ["fp16-overflow"]),
        (
            "flip",
            "tokenizer of Qwen/Qwen2.5-32B",
            "qwen",
            "collapsed-distribution",
            "NaN",
            ["prompt-wording", "prompt-length"],
        ),
    ],
)
def test_the_four_reports_end_in_their_known_explanations_without_weights(
    sample, whose, family, code, seen, causes, tokenizers, tmp_path
):
    report, replay = SAMPLES / f"{sample}.md", tmp_path / "replay.yaml"
    offered = command("import", report, "--replay", "-o", replay).stderr
    assert whose in offered
    # The family's own tokenizer, and the one that the account offers in case that is out of reach.
    for tokenizer, words in ((tokenizers[family], seen), (re.search(r"--tokenizer (\S+)\.", offered)[1], "")):
        account = command("import", report, "--tokenizer", tokenizer, "-o", replay).stderr
        assert f"a stand-in tokenizer, that of {tokenizer}" in account
        assert re.findall(r"\d\. Unproven: .*?\((\S+)\)\..* To settle it: ", account)[: len(causes)] == causes
        (finding,) = json.loads(command("run", replay, "--json").stdout)["findings"]
        assert (finding["code"], words in finding["message"]) == (code, True)


def test_a_stand_in_tokenizer_replaces_public_weights_too():
    report = 'm = AutoModel.from_pretrained("o/m")\nm.generate(**tok("Hi"))\n\nOutput: sol fa'
    replays = [
        command("import", "-", "--json", *how, input=report).stdout for how in (["--replay"], ["--tokenizer", "o/t"])
    ]
    holds(json.loads(replays[0]), model="o/m", force="sol fa")
    holds(json.loads(replays[1]), model=None, tokenizer="o/t", force="sol fa")


def test_two_requests_run_as_server_lanes_and_only_running_contacts_the_server(tmp_path):
    def answer(body):
        return healthy(body) if "AI" in body["messages"][0]["content"] else collapsed(body)

    with stub_server(answer, models=["Qwen/Qwen2.5-32B-Instruct-GPTQ-Int4"]) as stub:
        report = (SAMPLES / "flip.md").read_text(encoding="utf-8").replace("http://localhost:8000", stub.url)
        command("import", "-", "-o", tmp_path / "case.yaml", input=report)
        assert stub.keys == []
        trace = json.loads(command("run", tmp_path / "case.yaml", "--json").stdout)
    assert {each["lane"] for each in trace["findings"] if each["severity"] == "error"} == {"request 2"}
    assert set(stub.keys) == {None}


def test_the_reply_to_post_comes_with_the_account():
    result = command("import", "-", "--json", input="My model rambles.")
    assert (result.exit_code, "did not find them" in result.stderr) == (0, True)
