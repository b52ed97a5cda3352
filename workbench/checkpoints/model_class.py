"""Which of transformers' classes a checkpoint is loaded as, and under which config."""

import copy
import difflib
from collections.abc import Iterable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
)

from workbench.chat.openai import mapping
from workbench.checkpoints.failures import summary
from workbench.checkpoints.progress import without_warnings
from workbench.checkpoints.quantized.scheme import scheme_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.quantization import QUANTIZATION, READINGS

_IN_ROPE = ("rope_theta", "partial_rotary_factor")


def why_not_a_generator(config: Any) -> str | None:
    if config.is_encoder_decoder:
        return "an encoder-decoder model"
    # transformers would load BERT as a causal model and let it write nonsense.
    causal = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    saved_as_causal = causal in (config.architectures or []) or getattr(config, "is_decoder", False)
    if config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not saved_as_causal:
        return "an encoder-only model, which cannot generate text"
    return None if causal or is_multimodal(config) else "not a model that generates text"


def is_multimodal(config: Any) -> bool:
    return config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def wants_text_only(config: Any, adapter_keys: Iterable[str]) -> bool:
    """Whether adapters were trained on a text-only class that transformers offers beside the whole model."""
    whole, text = (
        names.get(config.model_type)
        for names in (MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    )
    return bool(whole and text and whole != text) and any(
        key.startswith("base_model.model.model.layers.") for key in adapter_keys
    )


def auto_class(config: Any, *, text_only: bool) -> Any:
    return AutoModelForImageTextToText if is_multimodal(config) and not text_only else AutoModelForCausalLM


def without_weights(config: Any, *, text_only: bool, trust_remote_code: bool = False) -> Any:
    with without_warnings(), torch.device("meta"):
        return auto_class(config, text_only=text_only).from_config(config, trust_remote_code=trust_remote_code)


def overridden_config(config: Any, values: dict[str, Any]) -> Any:
    """Keys are the language model's. RoPE is taken as config.json spells it, old or new."""
    config = copy.deepcopy(config)
    text = config.get_text_config()
    for name, value in values.items():
        rope = getattr(text, "rope_parameters", None) or {}
        if name in _IN_ROPE and "rope_theta" in rope:
            rope[name] = value
        elif name in ("rope_scaling", "rope_parameters") and "rope_theta" in rope:
            scaling = mapping(value)
            kept = {key: rope[key] for key in _IN_ROPE if key in rope}
            text.rope_parameters = kept | {"rope_type": scaling.get("type", "default")} | scaling
        elif name == QUANTIZATION:
            if not (scheme := scheme_of(config)) or value not in READINGS.get(scheme.method, ()):
                raise WorkbenchError(f"`config` sets `{name}` for another method than this checkpoint was saved with.")
            config.quantization_config = scheme.values | value
        elif name in config.sub_configs and getattr(config, name) and isinstance(value, dict):
            setattr(config, name, overridden_config(getattr(config, name), value))
        elif owner := next(
            (each for each in (text, config) if name in each.to_dict() or name in each.attribute_map), None
        ):
            try:
                setattr(owner, name, float(value) if isinstance(getattr(owner, name), float) else value)
            except Exception as error:
                raise WorkbenchError(
                    f"`config` gives `{name}` a value that it cannot take. {summary(error)}."
                ) from None
        # A family that has no such key has no window either.
        elif (name, value) != ("sliding_window", None):
            alike = difflib.get_close_matches(name, [*text.to_dict(), *_IN_ROPE], n=1)
            hint = f"Did you mean `{alike[0]}`?" if alike else "Look in its config.json."
            raise WorkbenchError(f"`config` sets `{name}`, which a {config.model_type} model does not have. {hint}")
    return config
