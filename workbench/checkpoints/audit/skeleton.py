"""A model's modules without their weights, and how a checkpoint's tensors fit them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from workbench.checkpoints.finding import Checkpoint
from workbench.checkpoints.models import LoadOptions, dtype_name
from workbench.checkpoints.progress import reporting_load
from workbench.schema.progress import OnProgress


@dataclass(frozen=True)
class Skeleton:
    """`missing` is `None` where the fit could not be worked out, as with a quantizer that is not installed."""

    model: Any
    missing: list[str] | None = None
    unused: tuple[str, ...] = ()
    misshapen: tuple[tuple[str, list[int], list[int]], ...] = ()

    def dtype_under(self, options: LoadOptions) -> str:
        """Where the config names no dtype, the saved weights decide."""
        return dtype_name(self.model.dtype) if options.dtype == "auto" else options.dtype


def build_skeleton(checkpoint: Checkpoint, config: Any, trust_remote_code: bool, on_progress: OnProgress) -> Skeleton:
    """Loads onto the meta device, so that transformers' own renaming and tying decide what is missing."""
    try:
        with _quiet(), reporting_load(f"Auditing the layout of {checkpoint.name}", on_progress):
            result: Any = AutoModelForCausalLM.from_pretrained(
                str(checkpoint.folder),
                device_map="meta",
                use_kernels=False,
                trust_remote_code=trust_remote_code,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
    except Exception:
        with _quiet(), torch.device("meta"):
            return Skeleton(AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code))
    model, report = result
    misshapen = [(name, list(saved), list(expected)) for name, saved, expected in report["mismatched_keys"]]
    return Skeleton(
        model,
        sorted(report["missing_keys"], key=in_layer_order),
        tuple(sorted(report["unexpected_keys"], key=in_layer_order)),
        tuple(sorted(misshapen, key=lambda each: in_layer_order(each[0]))),
    )


def in_layer_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(6), name)


def vocabulary_modules(model: Any) -> tuple[str | None, str | None]:
    """The names of the embedding and of the head."""
    named = {id(module): name for name, module in model.named_modules()}
    return named.get(id(model.get_input_embeddings())), named.get(id(model.get_output_embeddings()))


def saved_name(name: str, model: Any, saved: Any) -> str | None:
    """The checkpoint's name for one of the model's tensors. Older ones leave out the base model's prefix."""
    return next((each for each in (name, name.removeprefix(f"{model.base_model_prefix}.")) if each in saved), None)


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
