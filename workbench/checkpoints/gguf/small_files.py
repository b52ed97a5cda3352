"""A GGUF file's config and tokenizer, written as the small files of an ordinary checkpoint."""

from pathlib import Path
from typing import Any

import gguf
import numpy as np
import tokenizers
from tokenizers import Regex, decoders, pre_tokenizers, processors
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast

from workbench.checkpoints.gguf.header import StoredTensor, read_header

_CONTRACTIONS, _REST = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)
# How each family cuts text into words before merging. The file gives only a name, which transformers does not read.
_WORDS = {
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "smaug-bpe", "dbrx"), rf"{_CONTRACTIONS}\p{{N}}{{1,3}}{_REST}"),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "stablelm2"), rf"{_CONTRACTIONS}\p{{N}}{_REST}"),
}
_SINGLE_DIGITS = ("smollm", "starcoder", "refact", "command-r")
_KNOWN_WORDS = {*_WORDS, *_SINGLE_DIGITS, "gpt-2", "olmo", "mpt", "phi-2"}
# llama.cpp also ends a reply at these, whatever the file names as its end token.
_TURN_ENDS = ("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|eom_id|>", "<|return|>")
# Larger models would take too much memory in float32.
_FLOAT32_VALUES = 2 * 10**9


def knows_word_rule(metadata: dict[str, Any]) -> bool:
    return metadata.get("tokenizer.ggml.model") != "gpt2" or metadata.get("tokenizer.ggml.pre") in _KNOWN_WORDS


def dequantized_bytes(values: int) -> int:
    return values * (4 if values < _FLOAT32_VALUES else 2)


def write_small_files(files: list[Path], folder: Path) -> None:
    """An architecture that transformers cannot load gets no config.json."""
    headers = list(map(read_header, files))
    metadata = headers[0].metadata
    is_bpe = metadata.get("tokenizer.ggml.model") == "gpt2"
    tokenizer = _bpe(metadata) if is_bpe else AutoTokenizer.from_pretrained(files[0].parent, gguf_file=files[0].name)
    tokenizer.chat_template = metadata.get("tokenizer.chat_template")
    tokenizer.save_pretrained(folder)
    try:
        config = AutoConfig.from_pretrained(files[0].parent, gguf_file=files[0].name)
    except ValueError:
        return
    tensors = {each.name: (file, each) for file, header in zip(files, headers, strict=True) for each in header.tensors}
    config.tie_word_embeddings = "output.weight" not in tensors
    config.dtype = "float32" if sum(each.values for each in headers) < _FLOAT32_VALUES else "bfloat16"
    for name, value in config.to_dict().items():
        if isinstance(value, float):
            # The file holds float32, in which 1e-5 reads as 9.99999975e-6.
            setattr(config, name, float(f"{value:.7g}"))
    if "rope_theta" in (getattr(config, "rope_parameters", None) or {}):
        config.rope_parameters |= _rope_scaling(metadata, tensors.get("rope_freqs.weight"))
    config.save_pretrained(folder)
    added = tokenizer.get_added_vocab()
    ends = [metadata.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot")] + [*map(added.get, _TURN_ENDS)]
    GenerationConfig(eos_token_id=[each for each in dict.fromkeys(ends) if each is not None] or None).save_pretrained(
        folder
    )


def _rope_scaling(metadata: dict[str, Any], factors: tuple[Path, StoredTensor] | None) -> dict[str, Any]:
    """transformers leaves this out, though llama.cpp applies it."""
    if factors:
        # Llama 3's scaling is stored as one factor for each frequency. Its other constants are the same in all.
        factor = float(np.fromfile(factors[0], np.float32, factors[1].shape[0], offset=factors[1].offset).max())
        constants = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
        return {"rope_type": "llama3", "factor": factor, **constants}
    prefix = f"{metadata['general.architecture']}.rope.scaling"
    kind, scale, original = (metadata.get(f"{prefix}.{name}") for name in ("type", "factor", "original_context_length"))
    if kind not in ("linear", "yarn") or not scale:
        return {}
    return {"rope_type": kind, "factor": scale} | ({"original_max_position_embeddings": original} if original else {})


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
