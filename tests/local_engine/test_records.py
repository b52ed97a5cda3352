"""What is recorded about each token, and what each setting puts in the prompt."""

import functools
import pickle
import shutil
from itertools import count

import pytest
import torch
from transformers import LlamaForCausalLM

from tests.support import models
from tests.support.stock import PROMPT, Stock, faults, lane, run
from workbench import Case
from workbench.engines.dispatch import generate
from workbench.engines.interface import RunContext, RunOptions
from workbench.engines.local import decode
from workbench.engines.local.engine import LocalEngine
from workbench.policy.access import Access
from workbench.runner import stream
from workbench.schema.limits import MAX_NEW_TOKENS


@pytest.mark.parametrize("settings", [{"temperature": 2, "top_k": 5, "repetition_penalty": 1.5}, {"force": "No, sir."}])
def test_probes_describe_the_raw_distribution(tiny, settings):
    made, stock = lane(tiny, seed=1, **settings), Stock(tiny)
    ids = torch.tensor(made.tokens.id)
    with torch.no_grad():
        logits = stock.model(torch.tensor([made.prompt_ids + made.tokens.id])).logits[0, -len(ids) - 1 : -1]
    expected = torch.distributions.Categorical(logits=logits)
    order = logits.argsort(descending=True)
    assert made.tokens.logprob == pytest.approx(expected.log_prob(ids).tolist(), abs=1e-3)
    assert made.tokens.entropy == pytest.approx(expected.entropy().tolist(), abs=1e-3)
    assert made.tokens.rank == pytest.approx(((order == ids[:, None]).nonzero()[:, 1] + 1).tolist(), abs=1)
    assert made.tokens.top_ids == order[:, :10].tolist()
    assert made.tokens.top_logprobs[0] == pytest.approx(expected.logits[0, order[0, :10]].tolist(), abs=1e-3)
    assert made.tokens.nonfinite == [0] * len(ids)


def test_each_clock_counts_only_its_own_lane(tiny, monkeypatch):
    # A clock that ticks a second at every reading, whoever reads it.
    monkeypatch.setattr(decode, "perf_counter", count().__next__)
    for made in run(tiny, force='a{"b":1} c', lanes=[{}, {}, {}]).lanes:
        assert made.tokens.made_ms == [1000.0 * (index + 1) for index in range(len(made.tokens))]
        assert made.first_token_ms == 1000
        assert made.tokens.shown_ms[1] == made.tokens.made_ms[-1]


def test_forced_text_ends_with_its_last_token_or_at_the_limit(tiny):
    text = "one<|im_end|> two three"
    whole, cut = run(tiny, force=text, max_new_tokens=None, lanes=[{}, {"max_new_tokens": 2}]).lanes
    assert (bytes.fromhex("".join(whole.tokens.bytes)).decode(), whole.finish) == (text, "stop")
    assert whole.text == "one two three"
    assert (len(cut.tokens), cut.finish) == (2, "length")


def test_a_tokenizer_alone_replays_bytes_and_held_text(tokenizers):
    text = "x " + ",".join(f'\\"k{number}\\":{number}' for number in range(600))
    trace = run(None, tokenizer=tokenizers["mistral"], force=text, max_new_tokens=None)
    (made,) = trace.lanes
    assert made.text == text
    assert set(made.tokens.logprob + made.tokens.nonfinite + made.tokens.made_ms + made.tokens.shown_ms) == {None}
    assert {"logprob", "made_ms"} <= set(made.unobserved)
    assert [(each.code, each.end) for each in trace.findings] == [("text-held-back", len(made.tokens))]


def test_eight_lanes_of_the_greatest_length_run():
    force = list(range(1000, 1000 + MAX_NEW_TOKENS))
    trace = run(None, tokenizer=models.SMOL, force=force, max_new_tokens=None, lanes=[{}] * 8)
    assert [each.tokens.id for each in trace.lanes] == [force] * 8


def test_prompts_follow_the_template_setting(tiny):
    turns = [{"role": "system", "content": "Old"}, {"role": "user", "content": "Hi"}]
    lanes = [
        {},
        {"template": "raw"},
        {"template": "{% for m in messages %}[{{ m.content }}]{% endfor %}"},
        {"messages": turns},
        {"messages": turns, "system": None},
    ]
    made = run(tiny, system="New", max_new_tokens=1, lanes=lanes).lanes
    chat = "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n".format
    assert [bytes.fromhex("".join(each.prompt_bytes)).decode() for each in made] == [
        chat("New", PROMPT),
        f"New\n\n{PROMPT}",
        f"[New][{PROMPT}]",
        chat("New", "Hi"),
        chat("Old", "Hi"),
    ]


def test_events_survive_pickling(tiny):
    case = Case(model=tiny, prompt=PROMPT, max_new_tokens=2)
    events = list(generate(case.resolved(), RunContext(), RunOptions()))
    assert len(events) == 7
    assert pickle.loads(pickle.dumps((case, events))) == (case, events)


def test_without_measure_the_model_is_not_run_again(tiny, tiny_lora):
    case = Case(model=tiny, adapter=tiny_lora, prompt=PROMPT, max_new_tokens=2)
    events = list(generate(case.resolved(), RunContext(), RunOptions(measure=False)))
    assert [type(event).__name__ for event in events] == ["Started", "TokenMade", "TokenMade", "LaneEnded", "Measured"]
    assert (events[-1].peaks, events[-1].logit_shift) == (None, None)


def test_stop_ends_every_lane_within_a_step_and_keeps_its_tokens(tiny):
    traces = []

    def made():
        return [len(each.tokens) for each in traces[0].lanes] if traces else []

    case = Case(model=tiny, prompt=PROMPT, max_new_tokens=500, lanes=[{}, {}])
    for trace in stream(case, RunContext(Access(), should_stop=lambda: sum(made()) >= 7)):
        traces.append(trace)
    assert made() == [4, 3]
    assert [each.finish for each in trace.lanes] == ["cancelled"] * 2


def test_stop_during_loading_leaves_the_next_run_working(tiny, tmp_path):
    model, messages = models.with_json(tmp_path, tiny, "config.json"), []
    *_, trace = stream(
        Case(model=model, prompt=PROMPT),
        RunContext(Access(), messages.append, lambda: any(each.fraction is not None for each in messages)),
    )
    assert (trace.lanes[0].finish, len(trace.lanes[0].tokens)) == ("cancelled", 0)
    assert lane(model).tokens.id == Stock(tiny).generate()


def test_findings_appear_while_the_lane_still_runs(tiny):
    case = Case(model=tiny, prompt=PROMPT, force="程 " + " ".join(map(str, range(300))), streamer="strict")
    seen = [faults(trace) for trace in stream(case, RunContext(Access())) if trace.lanes[0].finish is None]
    assert ["split-character"] in seen


def test_weights_that_change_during_a_run_are_noticed_and_change_no_token(tiny, tmp_path):
    model = models.with_json(tmp_path / "model", tiny, "config.json")
    other = models.altered(tmp_path / "other", tiny, lambda model: model.lm_head.weight.neg_())
    for trace in stream(Case(model=model, prompt=PROMPT, max_new_tokens=12), RunContext()):
        if not len(trace.lanes[0].tokens):
            shutil.copyfile(f"{other}/model.safetensors", f"{model}/model.safetensors")
    assert faults(trace) == ["weights-changed"]
    assert trace.lanes[0].tokens.id == Stock(tiny).generate()


@pytest.mark.parametrize("side", ["left", "right"])
def test_positions_in_a_padded_lane_count_from_its_own_prompt(tiny, side):
    alone, padded = run(tiny, lanes=[{}, {"batch_with": ["word " * 30], "padding_side": side}], max_new_tokens=3).lanes
    assert padded.peaks.prompt_length == padded.audit.prompt.length == len(alone.prompt_ids)
    own = slice(len(alone.prompt_ids))
    assert padded.peaks.values[1][own] == pytest.approx(alone.peaks.values[1][own], rel=1e-3)
    assert len(padded.peaks.values[1]) == len(alone.peaks.values[1])


@pytest.mark.parametrize(
    ("reply", "reasoning", "text"),
    [("<think>Hm.</think>Yes.", "Hm.", "Yes."), ("Write <think> and </think>.", "", "Write <think> and </think>.")],
)
def test_reasoning_is_told_from_the_answer(tiny, reply, reasoning, text):
    made = lane(tiny, force=reply, max_new_tokens=None)
    assert (made.reasoning, made.text) == (reasoning, text)


def test_scoring_takes_a_long_reply_in_a_few_passes(tiny, monkeypatch):
    written, calls, forward = lane(tiny, max_new_tokens=300, stop=[]), [], LlamaForCausalLM.forward
    counting = functools.wraps(forward)(lambda *args, **inputs: calls.append(1) or forward(*args, **inputs))
    monkeypatch.setattr(LlamaForCausalLM, "forward", counting)
    scored = LocalEngine(RunContext()).score(Case(model=tiny, prompt=PROMPT), written)
    assert (scored.tokens.id, len(calls)) == (written.tokens.id, 2)
    assert scored.tokens.logprob == pytest.approx(written.tokens.logprob, abs=1e-3)


def test_the_first_token_comes_before_any_weight_is_audited(tiny_nan, tmp_path):
    model, order = shutil.copytree(tiny_nan, tmp_path / "model"), []
    context = RunContext(on_progress=lambda progress: order.append(progress.message))
    for trace in stream(Case(model=str(model), prompt=PROMPT, max_new_tokens=3), context):
        order.append(len(trace.lanes[0].tokens))
    assert order.index(1) < order.index(f"Auditing the weights of {model}") < order.index(3)
    assert "nonfinite-weights" in [code for each in trace.findings for code in (each.code, *each.folded)]
