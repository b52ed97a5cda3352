import pytest
from peft import PromptTuningConfig

from tests.support import models
from tests.support.stock import Stock, check, faults, lane, only, run

TURNS = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
ZEPHYR = "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{{ eos_token }}\n{% endfor %}<|assistant|>\n"


@pytest.fixture(scope="module")
def mistral(tokenizers, tmp_path_factory):
    return models.tiny_model(tmp_path_factory.mktemp("mistral"), "mistral", tokenizers["mistral"])


def test_bos_in_raw_text_is_doubled_by_the_tokenizer(mistral):
    trace = check(mistral, lanes=[{"prompt": "<s>[INST] Hi"}, {}, {"template": "{{ bos_token }}" + TURNS}])
    assert faults(trace) == faults(trace, "lane 1") == ["double-bos"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages[-1].content }}", ["system-dropped"]),
        ("{% for m in messages %}{{ m.content | upper | tojson }}{% endfor %}", []),
        ("<|start_header_id|>" + TURNS + "<|eot_id|>", ["template-mismatch"]),
        ("[INST] " + TURNS + "[/INST]", ["template-mismatch"]),
        ("{% for", ["template-error"]),
        ("raw", []),
    ],
)
def test_templates(tiny, template, expected):
    assert faults(check(tiny, system="Be brief", template=template)) == expected


def test_markers_that_a_model_learnt_as_text_or_that_the_user_typed_are_no_mismatch(tiny, tmp_path):
    model = models.with_json(tmp_path, tiny, "config.json")
    (tmp_path / "chat_template.jinja").write_text(ZEPHYR)
    assert faults(check(model, prompt="What is <|eot_id|>?")) == []


def test_a_template_that_refuses_a_system_prompt_is_a_result(tiny):
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TURNS
    trace = run(tiny, system="Be brief", template=template)
    assert (faults(trace), trace.lanes[0].finish) == (["template-error"], "error")
    assert "refuses a system prompt, and works without one. TemplateError: No system role" in trace.findings[0].message


def test_a_default_system_prompt_is_a_note(tiny):
    finding = only(check(tiny, lanes=[{}, {"system": "Mine"}, {"template": models.CHATML}]), "system-injected")
    assert (finding.severity, finding.lane) == ("note", "lane 1")
    assert finding.evidence["text"] == "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def test_right_padding_matters_only_to_a_padded_row(tiny):
    trace = check(tiny, padding_side="right", lanes=[{"batch_with": ["word " * 30]}, {"batch_with": ["Hi"]}, {}])
    assert faults(trace) == faults(trace, "lane 1") == ["right-padding"]


def test_the_turns_end_must_be_a_stop_whatever_the_tokenizers_eos(tiny, tmp_path):
    model = models.with_json(tmp_path / "a", tiny, "tokenizer_config.json", eos_token="<|endoftext|>")
    model = models.with_json(tmp_path / "b", model, "generation_config.json", eos_token_id=0)
    finding = only(check(model, lanes=[{}, {"stop": "<|im_end|>"}, {"stop": 2}, {"template": "raw"}]), "missed-stop")
    assert (finding.lane, finding.severity, finding.evidence["token"]) == ("lane 1", "warning", 2)


def test_a_model_with_learned_positions_is_stopped_before_it_crashes():
    trace = run(models.GPT2, lanes=[{"prompt": " a" * 1022}, {"prompt": " a" * 1025}])
    assert [len(each.tokens) for each in trace.lanes] == [3, 0]
    assert [(each.code, each.severity) for each in trace.findings] == [("context-overflow", "error")] * 2


def test_a_rotary_model_runs_on_past_its_window_as_generate_does(tiny, tmp_path):
    length = len(Stock(tiny).prompt_ids())
    trace = run(models.with_json(tmp_path, tiny, "config.json", max_position_embeddings=length + 4))
    finding = only(trace, "context-overflow")
    assert (finding.severity, finding.span, trace.lanes[0].tokens.id) == (
        "warning",
        range(5, 12),
        Stock(tiny).generate(),
    )


def test_each_setting_says_where_it_came_from(tiny, tmp_path):
    model = models.with_json(tmp_path, tiny, "generation_config.json", do_sample=True, top_p=0.8, typical_p=0.9)
    made = lane(model, temperature=0.5)
    sources = [made.sources[name] for name in ("temperature", "top_p", "top_k", "seed", "dtype")]
    assert sources == ["case", "checkpoint", "library", "workbench", "checkpoint"]
    assert made.checkpoint_settings == {"typical_p": 0.9}


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (models.CHATML.replace("m.content", "m.value"), "leaves the last message out"),
        (models.CHATML.removesuffix("<|im_start|>assistant\n"), "does not open the reply"),
    ],
)
def test_a_template_that_loses_the_question_or_the_replys_opening(tiny, template, words):
    assert words in only(check(tiny, template=template), "template-mismatch").message


def test_virtual_tokens_take_room_in_the_window(tmp_path):
    model = models.tiny_model(tmp_path / "model", "gpt2", models.SMOL, max_position_embeddings=48)
    tuned = models.adapter(tmp_path / "adapter", model, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4))
    trace = run(model, adapter=tuned)
    assert (len(trace.lanes[0].tokens), trace.lanes[0].finish) == (48 - 38 - 4 + 1, "length")
    assert only(trace, "context-overflow").severity == "error"
