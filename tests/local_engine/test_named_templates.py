"""The expected prompts are written out from LLaMA-Factory's releases, not derived from the table under test."""

import pytest
from transformers import AutoTokenizer

from tests.support import models
from tests.support.stock import Stock, check, faults, lane, only
from workbench.engines.local.prompt_ids import build_batch, render
from workbench.inputs.cases import build_case
from workbench.schema.conversation import conversation
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings

TALK = [{"role": role, "content": text} for role, text in [("user", "U"), ("assistant", "A"), ("user", "V")]]
CHATML = (
    "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
    "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n"
)


@pytest.fixture(scope="module")
def mistral(tokenizers):
    return AutoTokenizer.from_pretrained(tokenizers["mistral"])


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("default@0.8.2", "S\nHuman: U\nAssistant: A</s>\nHuman: V\nAssistant: "),
        ("default@0.8.3", "S\nHuman: U\nAssistant:A</s>\nHuman: V\nAssistant:"),
        ("default@v0.9.1.dev0", "S\nHuman: U\nAssistant:A</s>\nHuman: V\nAssistant:"),
        ("default@0.9.2", "System: S\nHuman: U\nAssistant:A</s>\nHuman: V\nAssistant:"),
        (" Default", "System: S</s>\nHuman: U</s>\nAssistant:A</s>\nHuman: V</s>\nAssistant:"),
        ("mistral@0.9.1", "<s>S[INST] U [/INST]A</s>[INST] V [/INST]"),
        ("mistral", "<s>[INST] S\n\nU[/INST] A</s>[INST] V[/INST]"),
        ("alpaca", "S### Instruction:\nU\n\n### Response:\nA</s>\n\n### Instruction:\nV\n\n### Response:\n"),
        ("empty@0.8.2", "<s>SUAV"),
        ("empty", "SUAV"),
        ("qwen@0.8.3", CHATML),
        ("chatml", CHATML),
        (
            "llama3",
            "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nV<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
    ],
)
def test_each_releases_form(mistral, template, expected):
    settings = Settings(template=template, system="S", messages=TALK)
    assert render(conversation(settings), settings, mistral) == expected


def test_pieces_are_tokenized_alone_and_no_bos_is_added(mistral):
    ids = build_batch(Settings(template="default@0.8.3", system="Be {} brief", prompt="Hi"), mistral).prompt_ids
    system, user = "Be {} brief\n", "Human: Hi\nAssistant:"
    apart = [token for piece in (system, user) for token in mistral.encode(piece, add_special_tokens=False)]
    assert ids == apart != mistral.encode(system + user, add_special_tokens=False)


def test_a_lane_generates_what_generate_does_from_those_ids(tiny):
    stock = Stock(tiny)
    ids = stock.tokenizer.encode("Human: Hi\nAssistant:", add_special_tokens=False)
    made = lane(tiny, template="default@0.9.0", prompt="Hi")
    assert (made.prompt_ids, made.tokens.id) == (ids, stock.generate(ids))


def test_templates_that_suit_the_tokenizer_raise_no_alarm(tiny, tokenizers, tmp_path):
    plain = ["default", "default@0.8.0", "default@0.9.2", "alpaca", "empty", "empty@0.8.0"]
    mistral = models.tiny_model(tmp_path, "mistral", tokenizers["mistral"])
    for model, own in ((tiny, ["qwen", "chatml@0.9.1"]), (mistral, ["mistral", "mistral@0.8.3"])):
        lanes = [{"name": name, "template": name} for name in plain + own]
        assert faults(check(model, lanes=lanes)) == faults(check(model, lanes=lanes, system="S", messages=TALK)) == []


def test_another_familys_template_is_a_mismatch(tiny):
    trace = check(tiny, lanes=[{"template": "llama3"}, {"template": "mistral"}])
    assert faults(trace) == ["template-mismatch"] * 2


def test_the_templates_stops_join_the_checkpoints(tiny, tmp_path):
    model = models.with_json(tmp_path, tiny, "generation_config.json", eos_token_id=0)
    trace = check(model, lanes=[{"template": name} for name in ("default", "chatml", "default@0.8.3")])
    end_of_text, im_start, im_end = 0, 1, 2
    assert [each.settings["stop"] for each in trace.lanes] == [
        [end_of_text, im_end],
        [end_of_text, im_end, im_start],
        [end_of_text, im_end, im_start],
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"template": "qwen@0.9.2"}, "You are a helpful assistant."),
        ({"template": "qwen", "system": ""}, "You are Qwen, created by Alibaba Cloud. You are a helpful assistant."),
    ],
)
def test_a_default_system_prompt_is_noted(tiny, settings, expected):
    assert only(check(tiny, **settings), "system-injected").evidence["text"] == expected


def test_a_turn_that_the_template_has_no_form_for_is_a_result(tiny):
    assert faults(check(tiny, template="qwen", messages=[{"role": "tool", "content": "7"}])) == ["template-error"]


@pytest.mark.parametrize("template", ["vicuna", "default@new", "default@"])
def test_an_unknown_name_is_refused_with_the_known_ones(template):
    with pytest.raises(WorkbenchError, match="default, mistral, qwen"):
        build_case({"model": "m", "prompt": "p", "template": template})
