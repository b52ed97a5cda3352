"""Why a lane cannot go into a batch. These are the reasons that a check of its first steps could miss, or not name."""

from typing import Any

from peft import PeftModel
from peft.tuners import lora
from transformers.cache_utils import DynamicSlidingWindowLayer
from transformers.generation import logits_process

from workbench.checkpoints.adapters import base_of
from workbench.checkpoints.placement import is_in_one_place
from workbench.engines.local.decode import Lane
from workbench.engines.local.fast.check import CHECKED_STEPS
from workbench.engines.local.stepper import Penalties, Stepper, is_plain_cache
from workbench.schema.conversation import images_of
from workbench.schema.settings import Settings

# These need neither the length nor the order of the tokens so far.
_BATCHED_PROCESSORS = (
    Penalties,
    logits_process.RepetitionPenaltyLogitsProcessor,
    logits_process.SuppressTokensLogitsProcessor,
    logits_process.TemperatureLogitsWarper,
    logits_process.TopKLogitsWarper,
    logits_process.TopPLogitsWarper,
    logits_process.MinPLogitsWarper,
    logits_process.TypicalLogitsWarper,
)


def obstacle_at_the_start(settings: Settings, lane: Lane) -> str | None:
    if settings.batch_with:
        return "`batch_with` already gives the lane a batch of its own."
    if images_of(settings):
        return "A lane with an image is not batched."
    if lane.most_tokens <= 1 + CHECKED_STEPS:
        return f"The lane ends within its first {1 + CHECKED_STEPS} tokens, which are never batched."
    return _in_model(base_of(lane.stepper.model)) or _in_adapter(lane.stepper.model)


def obstacle_once_started(lane: Lane) -> str | None:
    if other := next((each for each in lane.stepper.processors if type(each) not in _BATCHED_PROCESSORS), None):
        return f"The generation config asks for {type(other).__name__}, which is not batched."
    return _in_cache(lane.stepper, lane.most_tokens)


def _in_adapter(model: Any) -> str | None:
    if not isinstance(model, PeftModel):
        return None
    for config in model.peft_config.values():
        if config.peft_type != "LORA":
            return f"The adapter is {getattr(config.peft_type, 'value', '')}, and only plain LoRA is batched."
        if getattr(config, "use_dora", False):
            return "The adapter is DoRA, and only plain LoRA is batched."
    for name, module in base_of(model).named_modules():
        if not type(module).__module__.startswith("peft."):
            continue
        # An expert sees the rows that were routed to it, not one row a lane.
        if type(module) is not lora.Linear or ".experts" in name:
            return f"The adapter changes {name}, and only LoRA on dense linear layers is batched."
        if module.lora_variant:
            return "The adapter is a variant of LoRA, and only plain LoRA is batched."
    return None


def _in_model(model: Any) -> str | None:
    if getattr(model, "hf_quantizer", None):
        return "The model is quantized, and quantized kernels change with the size of the batch."
    if not is_in_one_place(model):
        return "The model is spread over several devices, or offloaded."
    if (attention := model.config._attn_implementation) not in ("sdpa", "eager"):
        return f"The attention is {attention}, and only sdpa and eager are batched."
    if "local" in getattr(model.config, "attention_layers", ()):
        return "The model measures its local attention from the end of the cache, which a batch leaves empty."
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        for kind in kinds.values() if isinstance(kinds, dict) else [kinds]:
            if kind and ("dynamic" in kind or kind == "longrope"):
                return f"The model's RoPE is {kind}: the longest lane would change the positions of the others."
    return None


def _in_cache(stepper: Stepper, most_tokens: int) -> str | None:
    if (cache := stepper.cache) is None:
        return "The lane runs without a cache of keys and values."
    longest = stepper.prompt_length + most_tokens
    for layer in getattr(cache, "layers", ()):
        if type(layer) is DynamicSlidingWindowLayer and longest > layer.sliding_window:
            return (
                f"Prompt and reply can reach {longest:,} tokens, past the sliding window of {layer.sliding_window:,}."
            )
    if not is_plain_cache(cache) or any(each.get_seq_length() != stepper.ids.shape[1] - 1 for each in cache.layers):
        return "The lane's cache is static, or keeps recurrent or other state, not only one key and value a token."
    return None
