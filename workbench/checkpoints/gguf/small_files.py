"""A GGUF file's config and tokenizer, written as the small files of an ordinary checkpoint."""

from pathlib import Path
from typing import Any

import gguf
import tokenizers
from tokenizers import Regex, decoders, pre_tokenizers, processors
from transformers import AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast

from workbench.checkpoints.gguf.architectures import config_for
from workbench.checkpoints.gguf.header import read_header
from workbench.checkpoints.gguf.tensors import GgufModel
from workbench.text.names import layer_of

_CONTRACTIONS, _REST = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
# How each family cuts text into words before merging. The file gives only a name, which transformers does not read.
_WORDS = {
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "smaug-bpe", "dbrx"), rf"{_CONTRACTIONS}\p{{N}}{{1,3}}{_REST}"),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "stablelm2"), rf"{_CONTRACTIONS}\p{{N}}{_REST}"),
}
_WORDS["qwen35"] = _WORDS["qwen2"].replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_SINGLE_DIGITS = ("smollm", "starcoder", "refact", "command-r")
_KNOWN_WORDS = {*_WORDS, *_SINGLE_DIGITS, "gpt-2", "olmo", "mpt", "phi-2"}
# llama.cpp also ends a reply at these, whatever the file names as its end token.
_TURN_ENDS = ("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|eom_id|>", "<|return|>", "<turn|>")
# Larger models would take too much memory in float32.
_FLOAT32_VALUES = 2 * 10**9


def knows_word_rule(metadata: dict[str, Any]) -> bool:
    return metadata.get("tokenizer.ggml.model") != "gpt2" or metadata.get("tokenizer.ggml.pre") in _KNOWN_WORDS


def dequantized_bytes(values: int) -> int:
    return values * (4 if values < _FLOAT32_VALUES else 2)


def write_small_files(model: GgufModel, folder: Path) -> None:
    """A model that cannot be run here as llama.cpp runs it gets no config.json."""
    metadata, first = model.metadata, model.files[0]
    is_bpe = metadata.get("tokenizer.ggml.model") == "gpt2"
    # An auto class reads the config first, in a way that fails for these.
    reader: Any = PreTrainedTokenizerFast if model.architecture in ("gemma", "gemma4") else AutoTokenizer
    tokenizer = _bpe(metadata) if is_bpe else reader.from_pretrained(first.parent, gguf_file=first.name)
    tokenizer.chat_template = metadata.get("tokenizer.chat_template")
    tokenizer.save_pretrained(folder)
    if not (config := _config_to_run(model)):
        return
    config.dtype = "float32" if sum(read_header(each).values for each in model.files) < _FLOAT32_VALUES else "bfloat16"
    config.save_pretrained(folder)
    added = tokenizer.get_added_vocab()
    ends = [metadata.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot")] + [*map(added.get, _TURN_ENDS)]
    GenerationConfig(eos_token_id=[each for each in dict.fromkeys(ends) if each is not None] or None).save_pretrained(
        folder
    )


def _config_to_run(model: GgufModel) -> Any | None:
    try:
        config = config_for(model)
        unplaced = [name for name in model.tensors(config) if name.startswith("blk.")]
    # transformers' configs raise errors of their own for a value that they cannot take, such as one for each layer.
    except Exception:
        return None
    # llama.cpp may well compute with a tensor that transformers has no place for.
    return None if not config or any((layer_of(name) or 0) < config.num_hidden_layers for name in unplaced) else config


def _bpe(metadata: dict[str, Any]) -> Any:
    def field(name: str) -> Any:
        return metadata.get(f"tokenizer.ggml.{name}")

    tokens, words = field("tokens"), field("pre")
    merges = [tuple(merge.split(" ", 1)) for merge in field("merges") or []]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, merges, ignore_merges=str(words).startswith("llama"))
    )
    steps: list[Any] = [pre_tokenizers.Split(Regex(_WORDS[words]), "isolated")] if words in _WORDS else []
    steps += [pre_tokenizers.Digits(individual_digits=True)] if words in _SINGLE_DIGITS else []
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=words not in _WORDS)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence([*steps, bytewise]), decoders.ByteLevel()
    kinds = list(zip(tokens, field("token_type") or [], strict=False))
    backend.add_special_tokens([token for token, kind in kinds if kind == gguf.TokenType.CONTROL])
    backend.add_tokens([token for token, kind in kinds if kind == gguf.TokenType.USER_DEFINED])
    named = {f"{name}_token": tokens[at] for name in ("bos", "eos") if (at := field(f"{name}_token_id")) is not None}
    if field("add_bos_token") and (bos := named.get("bos_token")):
        backend.post_processor = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, vocabulary[bos])])
    return PreTrainedTokenizerFast(tokenizer_object=backend, **named)
