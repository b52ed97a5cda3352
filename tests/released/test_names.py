"""The commands, flags and names in the manual of commit 296018b still work. Its settings are in `cases/`."""

import inspect
import json

import pytest
import typer

import workbench
from tests.support.command import invoke
from tests.support.models import ROOT
from tests.support.traces import holds
from workbench.analysis.catalogue import KINDS
from workbench.cli.commands import app
from workbench.examples import EXAMPLES
from workbench.policy.public import PublicPolicy
from workbench.schema.causes import Cause

FLAGS = {
    "serve": "--port --host --open --public --share --allow-model --max-model-gb --allow-endpoint --login "
    "--trust-remote-code",
    "run": "--example -o --json --trust-remote-code --send-key",
    "diagnose": "--example --budget -o --json --trust-remote-code --send-key",
    "check": "-o --json --trust-remote-code",
    "show": "--json",
    "report": "--format -o --lane --no-text",
    "import": "-o --json --replay",
    "scan": "--reply-column --prompt-column --row --model -o --json",
}
PARAMETERS = {
    "run": "case trust_remote_code api_keys",
    "diagnose": "case trust_remote_code api_keys budget_s",
    "check": "case trust_remote_code",
    "load_case": "path",
    "load_trace": "path",
    "save_trace": "trace path",
}
CLASSES = "Case Diagnosis Finding Lane LaneTrace Trace WorkbenchError"
EXAMPLE_NAMES = "stall bytes collapse flip ignored-lora missed-stop"
CODES = """
    nonfinite-logits collapsed-distribution repetition-loop improbable-tokens low-headroom slow-step text-held-back
    invisible-tokens invalid-utf8 truncated-character split-character unknown-token-id missed-stop empty-reply
    token-limit context-overflow lane-failed double-bos system-dropped system-injected template-error template-mismatch
    right-padding nonfinite-weights missing-weights vocab-mismatch adapter-not-applied adapter-base-mismatch
    adapter-overpowering server-error stream-broken stream-buffered logprobs-unreliable lanes-diverge
"""
CAUSES = """
    adapter attention-kernel bad-weights context-length fp16-overflow padding prompt-length prompt-wording quantization
    sampler server stop-tokens streamer template token-limit undetermined
"""
VALUES = {
    "dtype": "auto float32 bfloat16 float16 fp16",
    "quantization": "8bit 4bit nf4",
    "attention": "eager sdpa flex_attention flash_attention_2 flash_attention_3 flash_attention_4",
    "device": "auto cpu mps xpu cuda cuda:1",
    "template": "raw default mistral qwen chatml llama3 alpaca empty default@0.8.3",
    "padding_side": "left right",
    "streamer": "transformers incremental strict per-token",
    "mode": "exact fast",
}


def missing(names, known):
    return [name for name in names.split() if name not in known]


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags(command):
    options = typer.main.get_command(app).commands[command].params
    assert missing(FLAGS[command], {flag for option in options for flag in option.opts}) == []


def test_python_has_its_names_and_parameters():
    assert missing(" ".join([CLASSES, *PARAMETERS]), workbench.__all__) == []
    for name, parameters in PARAMETERS.items():
        assert missing(parameters, inspect.signature(getattr(workbench, name)).parameters) == []


def test_examples_findings_and_causes_have_their_names():
    assert missing(EXAMPLE_NAMES, EXAMPLES) + missing(CODES, KINDS) + missing(CAUSES, set(Cause)) == []


@pytest.mark.parametrize("setting", VALUES)
def test_a_setting_takes_its_values(setting):
    given = VALUES[setting].split()
    taken = [getattr(workbench.Case(model="m", prompt="p", **{setting: value}), setting) for value in given]
    assert taken == [value.replace("fp16", "float16") for value in given]


def test_the_flags_of_serve_reach_the_server(monkeypatch):
    starts = []
    monkeypatch.setattr("workbench.web.launch.serve", lambda config, **options: starts.append((config, options)))
    policy = "--allow-model a/*,b/c@v2 --allow-model d/e --max-model-gb 2 --allow-endpoint https://one.test"
    for flags in (f"--public --host 0.0.0.0 --port 7000 --open --login team:secret {policy}", "--share"):
        assert invoke("serve", *flags.split()).exit_code == 0
    (public, options), (shared, _) = starts
    assert public.access.public == PublicPolicy(("a/*", "b/c@v2", "d/e"), 2, ("https://one.test/v1",))
    assert (public.host, public.logins) == ("0.0.0.0", [("team", "secret")])
    assert options == {"port": 7000, "open_browser": True}
    assert (shared.share, shared.access.public) == (True, PublicPolicy())


def test_the_document_of_a_scan_has_its_fields():
    document = json.loads(invoke("scan", ROOT / "assets/predictions/arithmetic.json", "--json").stdout)
    assert holds(document, {"rows": 60, "faulty_rows": 16, "counts": {"collapsed-distribution": 12, "empty-reply": 1}})
    assert missing("patterns files skipped bad_rows", document) == []
    fields = "code severity message file row line id sample characters prompt_length prompt reply"
    assert missing(fields, document["findings"][0]) == []
    for bands in ("by_prompt_length", "by_position"):
        assert missing("from to rows faulty rate", document[bands][0]) == []
