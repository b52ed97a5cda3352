"""Why a lane cannot go into a batch. These are the reasons that a check of its first steps could miss, or not name."""

from typing import Any

from peft import PeftModel
from peft.tuners import lora
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from workbench.engines.local.fast.batched_stepper import EXACT_TOKENS, BatchedStepper
from workbench.engines.local.fast.lora import without_peft
from workbench.schema.conversation import images_of
from workbench.schema.settings import Settings


def why_not_batchable(settings: Settings, stepper: BatchedStepper) -> str | None:
    """Call it once the lane has made its exact tokens."""
    if settings.batch_with:
        return "`batch_with` already gives the lane a batch of its own."
    if images_of(settings):
        return "A lane with an image is not batched."
    if not stepper.running:
        return f"The lane ended within its first {EXACT_TOKENS} tokens, which always take the exact path."
    return _in_model(without_peft(stepper.model)) or _in_adapter(stepper.model) or _in_cache(stepper)


def _in_adapter(model: Any) -> str | None:
    if not isinstance(model, PeftModel):
        return None
    for config in model.peft_config.values():
        if config.peft_type != "LORA":
            return f"The adapter is {getattr(config.peft_type, 'value', '')}, and only plain LoRA is batched."
        if getattr(config, "use_dora", False):
            return "The adapter is DoRA, and only plain LoRA is batched."
    for name, module in without_peft(model).named_modules():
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
    if len({weight.device for weight in model.parameters()}) > 1:
        return "The model is spread over several devices, or offloaded."
    if (attention := model.config._attn_implementation) not in ("sdpa", "eager"):
        return f"The attention is {attention}, and only sdpa and eager are batched."
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        for kind in kinds.values() if isinstance(kinds, dict) else [kinds]:
            if kind and ("dynamic" in kind or kind == "longrope"):
                return f"The model's RoPE is {kind}: the longest lane would change the positions of the others."
    return None


def _in_cache(stepper: BatchedStepper) -> str | None:
    cache = stepper.cache
    if cache is None:
        return "The lane runs without a cache of keys and values."
    if type(cache) is not DynamicCache or cache.offloading:
        return f"The lane's cache is a {type(cache).__name__}, and only the plain one in memory is batched."
    longest = stepper.prompt_length + stepper.limit
    for layer in stepper.cache.layers:
        if type(layer) is DynamicSlidingWindowLayer and longest > layer.sliding_window:
            return (
                f"Prompt and reply can reach {longest:,} tokens, past the sliding window of {layer.sliding_window:,}."
            )
        plain = type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
        if not plain or layer.get_seq_length() != stepper.cached_length:
            return "The model keeps recurrent or other state, not only one key and value a token."
    return None
