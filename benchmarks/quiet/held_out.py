"""The held-out pairs: model-written, without sight of the detectors. Do not tune the detectors on them."""

import json
import subprocess
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.quiet.pair import Pair
from tests.support.gguf_file import write_gguf
from tests.support.models import GPT2, SMOL, adapter, altered, with_json, with_tensors
from tests.support.real_servers import llama_server, ollama, program

PYTHIA = "EleutherAI/pythia-160m"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
GO_CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
# The checkpoint decodes greedily with no penalty. Both servers have other defaults, so they are told to match it.
GREEDY_FLAGS = ("--temp", "0", "--top-k", "0", "--top-p", "1", "--min-p", "0")
GREEDY_PARAMETERS = {"temperature": 0, "top_k": 0, "top_p": 1, "repeat_penalty": 1}

PAIRS: list[Pair] = []


def pair(*causes, where=""):
    def register(build):
        PAIRS.append(Pair(build.__name__.replace("_", "-"), build, causes, where))
        return build

    return register


def files(model):
    return snapshot_download(
        model,
        allow_patterns=["*config.json", "*token*.json", "vocab.json", "merges.txt", "model.safetensors"],
        ignore_patterns="*/*",
    )


def edit(path, change):
    values = json.loads(path.read_text(encoding="utf-8"))
    change(values)
    path.write_text(json.dumps(values), encoding="utf-8")


def saved(folder, model, base, **saving):
    model.save_pretrained(folder, **saving)
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return str(folder)


def lora(folder, base, scale, **options):
    config = LoraConfig(
        **{"r": 8, "lora_alpha": 16, "target_modules": "all-linear", "task_type": "CAUSAL_LM"} | options
    )
    return adapter(folder, base, config, scale=scale, seed=7)


def merged(folder, base, tuned):
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base, dtype="float32"), tuned)
    return saved(folder, model.merge_and_unload(), base)


def with_template(folder, template):
    return with_json(folder, files(SMOL), "tokenizer_config.json", chat_template=template)


def converted(folder, kind, change=lambda weights: None):
    full, small = folder / "full.gguf", folder / f"model-{kind}.gguf"
    write_gguf(full, SMOL, change)
    subprocess.run([program("llama-quantize"), full, small, kind, "1"], check=True, capture_output=True)
    full.unlink()
    return str(small)


def on_llama_server(stack, file, *flags):
    return stack.enter_context(llama_server(file, *GREEDY_FLAGS, *flags))


def on_ollama(folder, stack, kind, template=GO_CHATML, **parameters):
    lines = [f"FROM {converted(folder, kind)}", f'TEMPLATE """{template}"""', f'SYSTEM """{SYSTEM}"""']
    lines += [f"PARAMETER {key} {value}" for key, value in (GREEDY_PARAMETERS | {"num_ctx": 4096} | parameters).items()]
    return stack.enter_context(ollama(folder, {"smol": "\n".join(lines)}))


# Faults in a checkpoint's settings. Some come with a harmless difference, as real exports do.


@pair("config", where="rope")
def linear_rope_scaling_left_on(folder, stack):
    values = {"rope_scaling": {"rope_type": "linear", "factor": 1.5}, "max_position_embeddings": 12288}
    return SMOL, with_json(folder / "export", files(SMOL), "config.json", **values, use_cache=False)


@pair("config", where="hidden_act")
def pythia_with_another_gelu(folder, stack):
    values = {"hidden_act": "quick_gelu", "attention_dropout": 0.1}
    return PYTHIA, with_json(folder / "export", files(PYTHIA), "config.json", **values)


@pair("config", where="layer_norm_epsilon")
def gpt2_with_a_large_norm_epsilon(folder, stack):
    values = {"layer_norm_epsilon": 0.01, "reorder_and_upcast_attn": True}
    return GPT2, with_json(folder / "export", files(GPT2), "config.json", **values)


@pair("template")
def earlier_replies_are_given_to_the_user(folder, stack):
    # A single turn renders as it should.
    template = AutoTokenizer.from_pretrained(SMOL).chat_template
    role = "+ ('system' if message['role'] == 'system' else 'user') +"
    return SMOL, with_template(folder / "export", template.replace("+ message['role'] +", role))


@pair("tokenizer")
def gpt2_adds_a_prefix_space(folder, stack):
    bad = with_json(folder / "export", files(GPT2), "tokenizer_config.json", add_prefix_space=True)
    edit(Path(bad, "tokenizer.json"), lambda values: values["pre_tokenizer"].update(add_prefix_space=True))
    return GPT2, bad


@pair("tokenizer")
def merges_cut_short(folder, stack):
    # The vocabulary is whole and text survives a round trip, but rarer words fall into pieces.
    kept = 6000
    bad = with_json(folder / "export", files(SMOL), "config.json")
    edit(Path(bad, "tokenizer.json"), lambda values: values["model"].update(merges=values["model"]["merges"][:kept]))
    merges = Path(bad, "merges.txt")
    merges.write_bytes(b"".join(merges.read_bytes().splitlines(keepends=True)[: kept + 1]))
    return SMOL, bad


@pair("sampler")
def generation_config_bans_repeated_bigrams(folder, stack):
    values = {"no_repeat_ngram_size": 2, "_from_model_config": False}
    return SMOL, with_json(folder / "export", files(SMOL), "generation_config.json", **values)


@pair("stop-tokens")
def newline_ends_the_reply(folder, stack):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    values = {"eos_token_id": [tokenizer.eos_token_id, *tokenizer.encode("\n")], "_from_model_config": False}
    return SMOL, with_json(folder / "export", files(SMOL), "generation_config.json", **values)


# Faults in the weights.


@pair("merge")
def rslora_merged_as_plain_lora(folder, stack):
    # Dividing by the rank instead of its root leaves a quarter of the update.
    good = lora(folder / "tuned", SMOL, 0.04, r=16, lora_alpha=8, use_rslora=True)
    misread = with_json(folder / "scratch", good, "adapter_config.json", use_rslora=False)
    return good, merged(folder / "export", SMOL, misread)


@pair("merge")
def pythia_merge_skips_the_mlp(folder, stack):
    good = lora(folder / "tuned", PYTHIA, 0.01)

    def attention_only(tensors):
        return {name: tensor * 0 if ".mlp." in name else tensor for name, tensor in tensors.items()}

    return good, merged(folder / "export", PYTHIA, with_tensors(folder / "scratch", good, attention_only))


@pair("adapter", "config")
def adapter_config_from_another_run(folder, stack):
    good = lora(folder / "tuned", SMOL, 0.03)
    return good, with_json(folder / "export", good, "adapter_config.json", lora_alpha=48, lora_dropout=0.05)


@pair("conversion", "bad-weights", where="h.8.attn.c_proj")
def gpt2_square_matrix_transposed(folder, stack):
    # Conv1D stores the transpose of Linear, and no shape check catches a square one.
    def transpose(model):
        weight = model.transformer.h[8].attn.c_proj.weight
        weight.copy_(weight.T.clone())

    return GPT2, altered(folder / "export", GPT2, transpose)


# Faults behind a server.


@pair("config", "server", where="rope")
def llama_server_with_another_models_rope_base(folder, stack):
    return SMOL, on_llama_server(stack, converted(folder, "Q8_0"), "--rope-freq-base", "500000")


@pair("sampler", "server")
def llama_server_with_a_presence_penalty(folder, stack):
    return SMOL, on_llama_server(stack, converted(folder, "F16"), "--presence-penalty", "1.5")


@pair("template")
def llama_server_template_opens_the_reply_with_a_colon(folder, stack):
    template = folder / "template.jinja"
    text = AutoTokenizer.from_pretrained(SMOL).chat_template
    template.write_text(text.replace("<|im_start|>assistant\n", "<|im_start|>assistant: "), encoding="utf-8")
    return SMOL, on_llama_server(stack, converted(folder, "Q8_0"), "--chat-template-file", str(template))


@pair("conversion", "bad-weights", where="layers.21.self_attn.o_proj")
def gguf_takes_a_matrix_from_the_layer_before(folder, stack):
    def repeat(weights):
        name = "model.layers.{}.self_attn.o_proj.weight"
        weights[name.format(21)] = weights[name.format(20)].clone()

    return SMOL, converted(folder, "Q8_0", repeat)


@pair("template")
def ollama_template_forgets_earlier_turns(folder, stack):
    # Only the system prompt and the last message are rendered.
    turn = "<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n"
    wanted = '{{ if or (eq .Role "system") (eq (len (slice $.Messages $i)) 1) }}'
    template = "{{ range $i, $_ := .Messages }}" + wanted + turn + "{{ end }}{{ end }}<|im_start|>assistant\n"
    return SMOL, on_ollama(folder, stack, "F16", template)


@pair("context-length")
def ollama_with_a_small_context(folder, stack):
    return SMOL, on_ollama(folder, stack, "Q8_0", num_ctx=384)


# Honest pairs.


@pair()
def resharded_in_float32(folder, stack):
    model = AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    return SMOL, saved(folder / "export", model, SMOL, max_shard_size="120MB")


@pair()
def tied_head_written_out(folder, stack):
    def add_head(tensors):
        return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}

    bad = with_tensors(folder / "export", files(SMOL), add_head)
    edit(Path(bad, "config.json"), lambda values: values.update(tie_word_embeddings=False))
    return SMOL, bad


@pair()
def template_rewritten_to_the_same_text(folder, stack):
    template = (
        "{%- if messages[0].role != 'system' -%}\n"
        f"  {{%- set messages = [dict(role='system', content='{SYSTEM}')] + messages -%}}\n"
        "{%- endif -%}\n"
        "{%- for turn in messages -%}\n"
        "  {{- '<|im_start|>' ~ turn.role ~ '\\n' ~ turn.content ~ '<|im_end|>\\n' -}}\n"
        "{%- endfor -%}\n"
        "{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}"
    )
    return SMOL, with_template(folder / "export", template)


@pair()
def rslora_merged_rightly(folder, stack):
    good = lora(folder / "tuned", SMOL, 0.04, r=16, lora_alpha=8, use_rslora=True)
    return good, merged(folder / "export", SMOL, good)


@pair()
def pythia_adapter_with_alpha_folded_in(folder, stack):
    # Twice the matrix at half the alpha is exactly the same update.
    good = lora(folder / "tuned", PYTHIA, 0.01)

    def double(tensors):
        return {name: tensor * 2 if "lora_B" in name else tensor for name, tensor in tensors.items()}

    bad = with_tensors(folder / "export", good, double)
    edit(Path(bad, "adapter_config.json"), lambda values: values.update(lora_alpha=8))
    return good, bad


@pair()
def gpt2_with_training_keys_and_the_same_gelu(folder, stack):
    # `gelu_pytorch_tanh` is `gelu_new` in one kernel.
    values = {"activation_function": "gelu_pytorch_tanh", "attn_pdrop": 0.0, "resid_pdrop": 0.2, "pad_token_id": 50256}
    return GPT2, with_json(folder / "export", files(GPT2), "config.json", **values)


@pair()
def gpt2_in_float16(folder, stack):
    return GPT2, saved(folder / "export", AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float16), GPT2)


@pair()
def gguf_in_q5_k_m(folder, stack):
    return SMOL, converted(folder, "Q5_K_M")


@pair()
def llama_server_q5_0_in_small_batches(folder, stack):
    return SMOL, on_llama_server(stack, converted(folder, "Q5_0"), "-b", "128", "-ub", "64")


@pair()
def two_llama_servers_in_f16_and_q8_0(folder, stack):
    good = on_llama_server(stack, converted(folder, "F16"))
    # The flag repeats the file's own value.
    return good, on_llama_server(stack, converted(folder, "Q8_0"), "--rope-freq-base", "100000")


@pair()
def ollama_with_a_faithful_modelfile(folder, stack):
    return SMOL, on_ollama(folder, stack, "Q8_0")
