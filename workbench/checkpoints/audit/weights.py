"""What is wrong with a checkpoint's tensors."""

import math
import re
from typing import Any

from workbench.checkpoints.audit.skeleton import Skeleton, is_silent_at_zero, model_names, vocabulary_modules
from workbench.checkpoints.audit.tensor_stats import Stats, digest, nonfinite_values, usual_storage, values_beyond
from workbench.checkpoints.models import find_layers
from workbench.schema.audit import Misshapen, WeightsAudit, names
from workbench.text.names import in_layer_order, layer_of

# An old causal mask is named `attn.bias`.
_LEARNED = re.compile(r"\.weight$|(?:proj|dense|fc\d?|norm|attn_[qkv])\.bias$")
_SCALES = (".weight_scale", ".weight_scale_inv", ".scales", ".SCB")


def audit_weights(stats: Stats, skeleton: Skeleton, dtype: str) -> WeightsAudit:
    model, scheme = skeleton.model, skeleton.scheme
    embedding, head = (name and f"{name}.weight" for name in vocabulary_modules(model))
    own_names = model_names(model, stats)
    # Tensors that the model never reads, such as old causal masks, may hold anything.
    unread = set(skeleton.unused) | {name for name in stats if name.endswith((".masked_bias", ".attn.bias"))}
    # Bounds for clipping are infinite where nothing is clipped.
    stats = {name: each for name, each in stats.items() if each.shape or not name.endswith(("_min", "_max"))}
    read = {name: stats[name] for name in sorted(stats.keys() - (unread - own_names.keys()), key=in_layer_order)}
    zero = [
        name
        for name, each in read.items()
        if each.is_zero and (name.endswith(_SCALES) or _silenced_by_zero(model, own_names.get(name)))
    ]
    audit = WeightsAudit(
        tensors=len(stats),
        dtype=dtype,
        nonfinite=nonfinite_values(read),
        beyond_dtype=values_beyond(dtype, {name: each for name, each in read.items() if not _kept_wide(model, name)}),
        zero=names(zero),
        missing=names([*_missing_experts(stats), *(skeleton.missing or [])]),
        unused=names(list(skeleton.unused)),
        unused_in_layers=names(
            [name for name in _unused_in_layers(skeleton) if not (name in stats and stats[name].is_zero)]
        ),
        config_fix=_for_all_saved_layers(skeleton),
        misshapen=[
            Misshapen(tensor=name, saved=saved, expected=expected, of_vocabulary=_rows_differ(saved, expected, model))
            for name, saved, expected in skeleton.misshapen
        ],
        head_tensor=head,
        digest=digest(stats),
        stored_as=scheme.weights if scheme else usual_storage(stats),
        quantization=scheme.method if scheme else None,
        layout=scheme.layout if scheme and scheme.has_the_usual_layout else None,
        activations=scheme.activations if scheme else None,
    )
    if not scheme:
        audit.unused_scales = names(
            [name for name in skeleton.unused if name.endswith(_SCALES) and layer_of(name) is not None]
        )
    by_model_name = {name: stats[saved] for saved, name in own_names.items() if saved in stats}
    of_embedding, of_head = [by_model_name.get(name or "") for name in (embedding, head)]
    if head in (skeleton.missing or ()) and of_embedding:
        audit.head = "absent"
    elif of_embedding and of_head and getattr(model.config.get_text_config(), "tie_word_embeddings", False):
        same = math.isclose(of_embedding.norm, of_head.norm, rel_tol=1e-4)
        audit.head = "sound" if same and math.isclose(of_embedding.peak, of_head.peak, rel_tol=1e-2) else "distinct"
    return audit


def _missing_experts(stats: Stats) -> list[str]:
    """transformers fuses a layer's experts as it loads them, and cannot say which one is absent."""
    found = [each for name in stats if (each := re.fullmatch(r"(.*\.experts\.)(\d+)(\..*)", name))]
    counts: dict[str, int] = {}
    for each in found:
        counts[each[1]] = max(counts.get(each[1], 0), int(each[2]) + 1)
    kinds = {(each[1], each[3]) for each in found}
    expected = (f"{layer}{number}{part}" for layer, part in kinds for number in range(min(counts[layer], len(found))))
    return sorted(set(expected) - stats.keys(), key=in_layer_order)


def _unused_in_layers(skeleton: Skeleton) -> list[str]:
    """Extra heads and vision towers are left out on purpose; weights of the layers themselves are not."""
    model = skeleton.model
    # Layers that predict further tokens are saved as if they came after the last.
    if getattr(model.config.get_text_config(), "num_nextn_predict_layers", 0):
        return []
    stack = next(iter(find_layers(model)), "").removesuffix("0")
    prefixes = (stack, stack.removeprefix(f"{model.base_model_prefix}."), "blk.")
    return [name for name in skeleton.unused if stack and name.startswith(prefixes) and _LEARNED.search(name)]


def _for_all_saved_layers(skeleton: Skeleton) -> dict[str, Any]:
    numbers = {layer for layer in map(layer_of, _unused_in_layers(skeleton)) if layer is not None}
    own = len(find_layers(skeleton.model))
    if not numbers or numbers != {*range(own, total := own + len(numbers))}:
        return {}
    if not (kinds := getattr(skeleton.model.config.get_text_config(), "layer_types", None)):
        return {"num_hidden_layers": total}
    period = next(size for size in range(1, len(kinds) + 1) if kinds[size:] == kinds[:-size])
    return {"num_hidden_layers": total, "layer_types": [kinds[at % period] for at in range(total)]}


def _rows_differ(saved: list[int], expected: list[int], model: Any) -> bool:
    return saved[1:] == expected[1:] and expected[:1] == [len(model.get_input_embeddings().weight)]


def _kept_wide(model: Any, name: str) -> bool:
    kept = [*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())]
    return any(re.search(pattern, name) for pattern in kept)


def _silenced_by_zero(model: Any, name: str | None) -> bool:
    """Zero biases are usual, and so are zero scales in norms that add one to them, as Gemma's do."""
    if name is None or not name.endswith(".weight"):
        # Experts are fused into one parameter, which has no module of its own.
        return name is not None and ".experts." in name and not name.endswith("bias")
    module = model.get_submodule(name.removesuffix(".weight"))
    return module.weight.dim() > 1 or is_silent_at_zero(module)
