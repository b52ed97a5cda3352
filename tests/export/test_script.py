"""Scripts are run, and must give the lane's tokens and see its faults."""

import ast
import json
import math
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from tests.support import models
from tests.support.gguf_file import write_gguf
from tests.support.models import ROOT
from tests.support.stock import PROMPT, faults, run
from tests.support.tools import TOOLS
from workbench import WorkbenchError, load_trace
from workbench.analysis.catalogue import KINDS
from workbench.chat.for_templates import CONTINUING
from workbench.export.export import Shareable
from workbench.export.formats import Format

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TURNS = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
LONGER = ["Tell me a long story about a lighthouse keeper and the sea. " * 2]
ASKED = [[{"role": "user", "content": PROMPT}]]
SAMPLED = {"temperature": 0.9, "top_p": 0.95, "top_k": 40, "repetition_penalty": 1.3}
HOSTILE = "'''\"\"\"\\\n\r\x1b[2J\u202e\x00{1/0} {{ 7*7 }} $(touch pwned) # \n__import__('os').system('touch pwned')"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A tiny model with SmolLM2's first 1,024 tokens. Loading whole vocabularies would take most of the time."""
    folder = tmp_path_factory.mktemp("vocabulary")
    AutoTokenizer.from_pretrained(models.SMOL).save_pretrained(folder)
    saved = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    kept = {name: token for name, token in saved["model"]["vocab"].items() if token < 1024}
    merges = [pair for pair in saved["model"]["merges"] if "".join(pair) in kept]
    models.with_json(
        cut := folder.with_name("cut"),
        folder,
        "tokenizer.json",
        model=saved["model"] | {"vocab": kept, "merges": merges},
    )
    return models.tiny_model(tmp_path_factory.mktemp("small"), "llama", cut, hidden_size=64, head_dim=16)


@pytest.fixture(scope="module")
def small_nan(small, tmp_path_factory):
    return models.altered(tmp_path_factory.mktemp("nan"), small, lambda model: model.model.norm.weight.fill_(math.nan))


@pytest.fixture(scope="module")
def mild(small, tmp_path_factory):
    return models.adapter(tmp_path_factory.mktemp("mild"), small, scale=0.02)


def assert_as_in_the_trace(reproduce, trace):
    for lane in trace.lanes:
        outcome = reproduce(trace, lane.name)
        found = {each.code for each in trace.findings if each.lane == lane.name and each.severity != "note"}
        latent = {each.code for each in trace.findings if each.lane == lane.name and each.is_latent}
        unchecked = set(outcome.printed.partition("cannot check for: ")[2].strip().split(", "))
        assert unchecked & found == latent or not any(lane.tokens.bytes)
        assert outcome.showed == found - unchecked, f"{lane.name}: {outcome.printed}"
        if made := [token for token in lane.tokens.id if token is not None]:
            assert outcome.reply == made, lane.name
            assert "came again" in outcome.printed


def test_tools_penalties_config_and_gguf_come_again_exactly(small, tiny, reproduce, tmp_path):
    lanes = [
        {"tools": TOOLS, "template": models.real_template("qwen3"), "chat_template_kwargs": {"enable_thinking": False}},
        {"temperature": 1.2, "min_p": 0.1, "presence_penalty": 1.5, "frequency_penalty": 0.5},
        {"config": {"rope_theta": 50, "rms_norm_eps": 0.1}},
        {"model": str(write_gguf(tmp_path / "tiny.gguf", tiny))},
    ]
    trace = run(small, lanes=lanes)
    assert [reproduce(trace, lane.name).reply for lane in trace.lanes] == [lane.tokens.id for lane in trace.lanes]


def test_samplers_stops_batches_and_forced_tokens_come_again_exactly(small, reproduce, tmp_path):
    free = run(small).lanes[0]
    beams = models.with_json(
        tmp_path / "beams", small, "generation_config.json", num_beams=3, min_p=0.2, do_sample=True
    )
    lanes = [
        SAMPLED,
        SAMPLED | {"batch_with": LONGER, "prefix": "Well<|im_end|>, so", "system": "Be brief"},
        {"stop": [free.tokens.id[4]], "batch_with": LONGER},
        {"stop": [bytes.fromhex(free.tokens.bytes[5]).decode()], "use_cache": False},
        {"force": "One two three four five", "max_new_tokens": 3, "template": "raw"},
        {"model": beams},
        {"dtype": "bfloat16", "attention": "eager"},
    ]
    trace = run(small, lanes=lanes)
    assert [len(lane.tokens) for lane in trace.lanes[2:5]] == [5, 6, 3]
    assert_as_in_the_trace(reproduce, trace)


def test_templates_come_again_exactly_and_build_the_same_prompt(small, reproduce):
    turns = [{"role": role, "content": f"I am {role}."} for role in ("system", "user", "assistant", "user")]
    lanes = [{"template": "default", "batch_with": LONGER}, {"template": models.CHATML, "batch_with": LONGER}, {}]
    trace = run(small, messages=turns, system="Another", lanes=lanes)
    for lane in trace.lanes:
        outcome = reproduce(trace, lane.name, edit=lambda source: source.replace("PROMPT_IDS or ", ""))
        assert outcome.reply == lane.tokens.id
    edited = reproduce(trace, "lane 3", edit=lambda source: source.replace("Another", "Today it differs"))
    assert edited.reply == trace.lanes[2].tokens.id


def test_adapters_and_quantization_come_again_exactly(small, mild, reproduce, tmp_path):
    both = [mild, models.adapter(tmp_path, small)]
    lanes = [{"adapter": both}, {"adapter": both, "merge_adapter": True}, {"adapter": mild, "quantization": "nf4"}]
    trace = run(small, lanes=[*lanes, *(lane | {"adapter_scale": 0.3} for lane in lanes[:2])])
    assert all(lane.tokens for lane in trace.lanes)
    assert_as_in_the_trace(reproduce, trace)


def test_renamed_keys_come_again_exactly(small, mild, reproduce, tmp_path):
    wrapped = models.with_tensors(tmp_path, mild, lambda saved: {f"module.{key}": each for key, each in saved.items()})
    lanes = [{"adapter": wrapped}, {"adapter": [mild, wrapped]}, {"adapter": wrapped, "merge_adapter": True}]
    assert_as_in_the_trace(reproduce, run(small, adapter_keys={"module": ""}, lanes=lanes))


def test_another_adapter_config_and_a_continued_turn_come_again_exactly(small, mild, reproduce):
    turns = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1, 2"}]
    begun = {"prompt": None, "messages": turns, "chat_template_kwargs": CONTINUING}
    assert_as_in_the_trace(
        reproduce, run(small, lanes=[{"adapter": mild, "adapter_config": {"use_rslora": True}}, begun])
    )


def test_nan_and_flat_logits_show_greedy_or_sampled(small, small_nan, reproduce, tmp_path):
    flat = models.altered(tmp_path / "flat", small, lambda model: model.model.norm.weight.zero_())
    lanes = [{"model": small_nan, "max_new_tokens": 40}, {"model": small_nan, "temperature": 1}, {"model": flat}, {}]
    trace = run(small, lanes=lanes)
    assert set(faults(trace)) >= {"nonfinite-logits", "nonfinite-weights", "collapsed-distribution", "missing-weights"}
    assert_as_in_the_trace(reproduce, trace)


def test_salad_spare_ids_low_headroom_and_a_crash_show(small, reproduce, tmp_path):
    def strain(model):
        model.model.layers[1].mlp.up_proj.weight[0] *= factor
        model.model.layers[1].mlp.gate_proj.weight[0] = 0

    factor = 1000
    peak = run(models.altered(tmp_path / "probe", small, strain)).lanes[0].peaks.highest()[0]
    factor *= 62_000 / peak
    strained = models.altered(tmp_path / "strained", small, strain)
    spare = models.tiny_model(tmp_path / "spare", "llama", small, vocab_size=1_100)
    lanes = [
        {"temperature": 50, "top_k": 0, "seed": 1, "max_new_tokens": 32},
        {"model": strained, "dtype": "float16", "force": run(strained).lanes[0].tokens.id},
        {"model": spare, "force": [504, 1_050, 504]},
        {"temperature": 1e-44},
        {},
    ]
    trace = run(small, lanes=lanes)
    assert set(faults(trace)) >= {"improbable-tokens", "low-headroom", "unknown-token-id", "lane-failed"}
    assert_as_in_the_trace(reproduce, trace)


def test_a_loop_and_a_locked_token_show(small, reproduce, tmp_path):
    def cycling(*cycle):
        def rewire(model):
            for layer in model.model.layers:
                layer.self_attn.o_proj.weight.mul_(1e-4)
                layer.mlp.down_proj.weight.mul_(1e-4)
            embedding = model.model.embed_tokens.weight
            embedding[198] = embedding[cycle[0]]
            model.lm_head.weight[[*cycle[1:], cycle[0]]] = 10 * embedding[list(cycle)]

        return {"model": models.altered(tmp_path / str(len(cycle)), small, rewire), "max_new_tokens": 40}

    trace = run(small, lanes=[cycling(260, 284, 282), cycling(17)])
    assert faults(trace) == ["repetition-loop", "collapsed-distribution"]
    assert_as_in_the_trace(reproduce, trace)


@pytest.mark.parametrize("vocabulary", ["byte-level", "mistral"])
def test_faults_of_bytes_and_streamers_show_with_a_tokenizer_alone(small, tokenizers, vocabulary, reproduce):
    tokenizer = tokenizers.get(vocabulary, small)
    split = run(None, tokenizer=tokenizer, force="A 𓀀 b").lanes[0].tokens.id
    lanes = [
        {"force": split, "streamer": "strict"},
        {"force": split, "streamer": "per-token"},
        {"force": split[:-2], "streamer": "incremental"},
        {"force": split[:-2] + split[-1:], "streamer": "incremental"},
        {"force": "So: " + "".join(f'{{\\"k{n}\\":{n}}},' for n in range(12))},
        {"force": "It goes round and " * 40},
        {"force": "A" + "\u200b" * 60 + " b", "streamer": "incremental"},
        {"force": "𓀀 is healthy, and so is " + "0, " * 40, "streamer": "incremental"},
    ]
    trace = run(None, tokenizer=tokenizer, max_new_tokens=None, lanes=lanes)
    assert set(faults(trace)) >= {
        *("split-character", "truncated-character", "invalid-utf8"),
        *("text-held-back", "repetition-loop", "invisible-tokens"),
    }
    assert_as_in_the_trace(reproduce, trace)


def test_faults_of_the_prompt_show(small, reproduce):
    lanes = [
        {"template": "{{ bos_token }}{{ bos_token }}" + TURNS},
        {"template": "{{ messages[-1].content }}"},
        {"template": "<|start_header_id|>" + TURNS},
        {"template": models.CHATML.removesuffix("<|im_start|>assistant\n")},
        {"template": "{{ raise_exception('No system role') }}"},
        {"batch_with": LONGER, "padding_side": "right"},
        {"template": "{% for m in messages %}{{ m.content | upper }}{% endfor %}"},
    ]
    trace = run(small, system="Be brief", max_new_tokens=2, lanes=lanes)
    assert set(faults(trace)) >= {code for code, kind in KINDS.items() if kind.family == "Prompt"} - {
        "system-injected",
        "messages-converted",
    }
    assert_as_in_the_trace(reproduce, trace)


def test_faults_of_the_ending_show(small, reproduce, tmp_path):
    def only_end(model):
        model.lm_head.weight[2] = 100 * model.lm_head.weight[plain.tokens.id[0]]

    plain = run(small).lanes[0]
    lanes = [
        {"model": models.with_json(tmp_path / "stop", small, "generation_config.json", eos_token_id=0)},
        {
            "model": models.tiny_model(
                tmp_path / "short", "gpt2", small, max_position_embeddings=len(plain.prompt_ids) + 4
            )
        },
        {"model": models.altered(tmp_path / "silent", small, only_end)},
        {},
    ]
    trace = run(small, lanes=lanes)
    assert set(faults(trace)) >= {"missed-stop", "context-overflow", "empty-reply"}
    assert_as_in_the_trace(reproduce, trace)


def test_faults_of_weights_and_adapters_show(small, mild, reproduce, tmp_path):
    def without(folder, base, part):
        return models.with_tensors(
            tmp_path / folder, base, lambda saved: {k: v for k, v in saved.items() if part not in k}
        )

    lanes = [
        {"model": without("lacking", small, "1.input_layernorm")},
        {"model": models.with_json(tmp_path / "wide", small, "config.json", vocab_size=2_000)},
        {"model": models.tiny_model(tmp_path / "spare", "llama", small, vocab_size=4_000)},
        {"adapter": without("partial", mild, ".mlp.")},
        {"adapter": models.adapter(tmp_path / "untrained", small, scale=0)},
        {"adapter": models.with_json(tmp_path / "rank", mild, "adapter_config.json", r=8)},
        {"adapter": mild},
    ]
    trace = run(small, max_new_tokens=4, lanes=lanes)
    assert set(faults(trace)) >= {"missing-weights", "vocab-mismatch", "adapter-not-applied", "adapter-base-mismatch"}
    assert_as_in_the_trace(reproduce, trace)


def test_a_run_that_crashes_is_no_pass(small_nan, reproduce):
    outcome = reproduce(run(small_nan), edit=lambda source: source.replace("do_sample=False", "no_such_option=1"))
    assert (outcome.not_seen, outcome.exit_message[:19]) == (set(), "Nothing was checked")


def test_another_reply_is_printed_and_not_judged(small, reproduce):
    trace = run(small, temperature=50, top_k=0, seed=1, max_new_tokens=32)
    outcome = reproduce(trace, edit=lambda source: source.replace("temperature=50.0", "temperature=0.1"))
    assert (outcome.showed, outcome.not_seen) == (set(), set())
    assert "The reply differs from the recorded one" in outcome.printed
    assert len(outcome.source.splitlines()) < 70


def test_a_script_stands_alone_and_hostile_text_stays_text(small_nan, mild, tmp_path):
    lanes = [{"name": HOSTILE, "system": HOSTILE, "batch_with": [HOSTILE], "prefix": HOSTILE}]
    trace = run(small_nan, adapter=mild, prompt=HOSTILE, max_new_tokens=120, lanes=lanes)
    trace.environment["gpu"] = trace.findings[1].code = HOSTILE
    trace.lanes[0].settings["attention"] = "someone/kernel-to-download"
    source = Shareable(trace).export(Format.SCRIPT).text
    (tmp_path / "reproduce.py").write_text(source, encoding="utf-8")
    (tmp_path / "workbench.py").write_text("raise ImportError")
    done = subprocess.run([sys.executable, "reproduce.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (done.returncode, "FAULT SHOWED: nonfinite-logits" in done.stdout) == (0, True), done.stderr
    assert "came again" in done.stdout
    assert not (tmp_path / "pwned").exists()
    assert not {"\x1b", "\u202e", "\x00"} & set(done.stdout + source)
    assert "someone/" not in source
    assert "__import__" not in {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}


def test_a_script_says_plainly_what_it_lacks(small, reproduce, monkeypatch, tmp_path):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    sample, own = load_trace(ROOT / "assets" / "traces" / "four-lanes.json"), run(small)
    assert "exists only in Decode Workbench's cache" in reproduce(sample).exit_message
    assert "exported without its text" in reproduce(own, with_text=False).exit_message
    filled = reproduce(own, with_text=False, edit=lambda source: source.replace("PROMPTS = []", f"PROMPTS = {ASKED}"))
    assert filled.reply == own.lanes[0].tokens.id
    own.lanes[0].settings |= dict.fromkeys(("model", "tokenizer"), "/home/reporter/merged")
    assert "'~/merged' is a folder on the machine that made the trace" in reproduce(own).exit_message
    with pytest.raises(WorkbenchError, match="Its lanes are: plain, ai, json, chinese"):
        reproduce(sample, "other")


def test_a_rule_that_the_lane_turned_off_is_off_in_its_script(small, reproduce, tmp_path):
    plain = run(small).lanes[0].tokens.id
    ruled = models.with_json(tmp_path, small, "generation_config.json", suppress_tokens=plain[:1])
    trace = run(ruled, config={"suppress_tokens": None})
    assert reproduce(trace, "lane 1").reply == trace.lanes[0].tokens.id == plain
