"""Traces that hold only the fields that the format requires."""

import ast
import json
import re
import subprocess

import pytest

from tests.support.stub_server import collapsed, stub_server
from workbench import load_trace
from workbench.export.export import Shareable
from workbench.export.formats import Format

TEXT = "</script>\"'`$(echo x)``` \x1b[31m\x9b2J\x7f\u202e\U000e0041 程"


@pytest.fixture
def written(tmp_path):
    def written(**case):
        tokens = {"id": [7], "bytes": [TEXT.encode().hex()], "logprob": [-1], "entropy": [1], "nonfinite": [0]}
        tokens |= {"made_ms": [1], "shown_ms": [1]}
        lane = {"name": "plain", "settings": {}, "prompt_ids": [], "text": TEXT, "finish": "stop", "tokens": tokens}
        finding = {"code": "repetition-loop", "severity": "error", "lane": "plain", "message": TEXT}
        diagnosis = {"lane": "plain", "finding": "repetition-loop", "cause": "adapter", "where": "layers.2.mlp"}
        trace = {"format": 1, "case": {"model": "owner/name", "prompt": TEXT} | case, "lanes": [lane]}
        trace |= {"findings": [finding], "diagnoses": [diagnosis | {"trigger": "prompt-wording"}]}
        (tmp_path / "trace.json").write_text(json.dumps(trace))
        return Shareable(load_trace(tmp_path / "trace.json"))

    return written


@pytest.mark.parametrize("form", Format)
def test_no_format_can_drive_the_terminal_that_it_is_printed_in(written, form):
    assert not re.search("[\x1b\x9b\x7f\u202e\U000e0041]", written().export(form).text)


def test_a_diagnosis_without_sentences_still_names_its_place_and_trigger(written):
    page = written().export(Format.HTML).text
    assert "the cause is adapter, in layers.2.mlp" in page
    assert "The trigger is prompt-wording." in page


@pytest.mark.parametrize("lanes", [None, [{"name": "other", "model": "owner/other"}, {"name": "plain"}]])
def test_a_script_takes_from_the_case_what_its_lane_does_not_repeat(written, lanes):
    script = ast.parse(written(lanes=lanes).export(Format.SCRIPT).text)
    assert {"owner/name", TEXT} <= {node.value for node in ast.walk(script) if isinstance(node, ast.Constant)}


def test_a_request_that_was_not_recorded_is_made_from_the_settings(written):
    bodies = []
    with stub_server(lambda body: bodies.append(body) or collapsed(body)) as server:
        script = written(endpoint=server.url).export(Format.SCRIPT)
        subprocess.run(["sh"], input=script.text.encode(), capture_output=True, check=True)
    assert script.file_name == "reproduce.sh"
    assert [body["messages"] for body in bodies] == [[{"role": "user", "content": TEXT}]]
