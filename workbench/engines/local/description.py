"""What a lane's files say under its settings, for holding it against another. No weights are loaded."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from workbench.analysis.storage import bits_of
from workbench.checkpoints import hardware
from workbench.checkpoints.finding import Checkpoint
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.model_class import is_multimodal
from workbench.checkpoints.quantized.scheme import scheme_of
from workbench.checkpoints.tokenizer import Tokenizer
from workbench.engines.lane_record import blank_lane
from workbench.engines.local.prompt_ids import PromptError, render, template_in_effect
from workbench.engines.local.setup import audit_lane, audit_weights
from workbench.schema.conversation import conversation, images_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

# A larger model is scored in its own dtype.
_FLOAT32_BYTES = 8 * 2**30
# These tell how a model was made, stored or called, and are not part of its computation.
_BOOKKEEPING = re.compile(
    r"_.*|.*_token_ids?|.*(dropout|pdrop).*|output_.*|summary_.*|transformers_version|architectures|model_type|dtype|"
    r"use_cache|initializer_range|vocab_size|tie_word_embeddings|return_dict|id2label|label2id|pretraining_tp"
)

_OF_AN_ADAPTERS_MAKING = re.compile(r".*dropout|.*version|revision|base_model_name_or_path|inference_mode|auto_mapping")


@dataclass(frozen=True)
class Description:
    """`lane` has the prompt, the audit and the settings in effect, and no tokens."""

    lane: LaneTrace
    text: str
    template: str
    tokenizer: Tokenizer
    config: dict[str, Any]
    model_type: str
    has_images: bool
    # How images are prepared. Empty for a text model.
    processor: dict[str, Any]
    # Of a lane with one adapter.
    adapter_config: dict[str, Any]
    is_gguf: bool
    # The bits of a checkpoint that was saved quantized.
    packed_bits: int | None
    # The widest dtype that there is room for.
    precise_dtype: str

    def rendered(self, settings: Settings) -> str | None:
        """`None` if the template refuses that conversation."""
        with suppress(PromptError):
            return render(conversation(settings), settings, self.tokenizer.hf)
        return None

    def ids_of(self, text: str) -> list[int]:
        return list(self.tokenizer.hf.encode(text, add_special_tokens=False, verbose=False))


def describe(settings: Settings, loader: Loader) -> Description:
    header = blank_lane("", settings)
    lane, checkpoint = audit_lane(header, settings, loader, 0), loader.checkpoint(settings)
    audit_weights(header, settings, loader)
    hf, config = lane.tokenizer.hf, lane.options.config_of(checkpoint)
    scheme = scheme_of(config)
    # On top of that, the same model may be in memory in its own dtype.
    room = min(_FLOAT32_BYTES, hardware.total_bytes(lane.options.device) // 3)
    fits = loader.bytes_needed(settings, replace(lane.options, dtype="float32")) <= room
    return Description(
        header,
        render(conversation(settings), settings, hf),
        template_in_effect(settings, hf) or hf.get_chat_template(tools=settings.tools),
        lane.tokenizer,
        _around_the_text(config) | _computing_values(config.get_text_config()),
        config.get_text_config().model_type,
        bool(images_of(settings)),
        _processor_values(settings, loader) if is_multimodal(config) else {},
        _adapter_values(loader.adapters(settings)),
        checkpoint.gguf is not None,
        bits_of(scheme.weights) if scheme else None,
        "float32" if fits and (not scheme or scheme.is_unpacked_to_run) else str(header.settings["dtype"]),
    )


def _around_the_text(config: Any) -> dict[str, Any]:
    """The vision tower's values under its own key, and the connector's."""
    if config is config.get_text_config():
        return {}
    parts = {name: getattr(config, name) for name in config.sub_configs}
    towers = {name: _computing_values(each) for name, each in parts.items() if each and name != "text_config"}
    return {name: value for name, value in _computing_values(config).items() if name not in parts} | towers


def _adapter_values(adapters: list[Checkpoint]) -> dict[str, Any]:
    """peft saves a set as a list, in any order."""
    values = adapters[0].json("adapter_config.json") if len(adapters) == 1 else {}
    kept = {name: value for name, value in values.items() if not _OF_AN_ADAPTERS_MAKING.fullmatch(name)}
    return {
        name: sorted(each) if name.endswith("_modules") and isinstance(each, list) else each
        for name, each in kept.items()
    }


def _processor_values(settings: Settings, loader: Loader) -> dict[str, Any]:
    with suppress(WorkbenchError, AttributeError):
        processor = loader.processor(settings)
        own = {name: value for name, value in processor.to_dict().items() if isinstance(value, int | float)}
        values = own | json.loads(processor.image_processor.to_json_string())
        return {name: value for name, value in values.items() if not name.endswith(("_type", "_class"))}
    return {}


def _computing_values(config: Any) -> dict[str, Any]:
    """Under the names that the `config` setting takes."""
    values = {name: value for name, value in config.to_dict().items() if not _BOOKKEEPING.fullmatch(name)}
    values.pop("quantization_config", None)
    if "rope_theta" in (rope := dict(values.get("rope_parameters") or {})):
        del values["rope_parameters"]
        values["rope_theta"], values["partial_rotary_factor"] = (
            rope.pop("rope_theta"),
            rope.pop("partial_rotary_factor", 1),
        )
        values["rope_scaling"] = None if rope.get("rope_type", "default") == "default" else rope
    return values


def fits_beside_others(settings: Settings, loader: Loader) -> bool:
    """For a model that nobody asked to load."""
    options = loader.options(settings)
    return 2 * loader.bytes_needed(settings, options) <= hardware.free_bytes(options.device)
