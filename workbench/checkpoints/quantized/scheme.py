"""What a checkpoint's `quantization_config` says."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from workbench.chat.openai import mapping

COMPRESSED_TENSORS = "compressed-tensors"
_PACKAGES = {"gptq": ("optimum", "gptqmodel"), "awq": ("gptqmodel",), COMPRESSED_TENSORS: (COMPRESSED_TENSORS,)}
_A_WIDTH = r"(?:'n?bits': |[Ii]nt)([2-8])(?!\d)"
_USUAL_LAYOUTS = {"gptq": ("gptq", "gptq_v2"), "awq": ("gemm",)}


@dataclass(frozen=True)
class Scheme:
    method: str
    values: dict[str, Any]

    @property
    def weights(self) -> str:
        """The narrowest type that it stores them in."""
        if self.method == COMPRESSED_TENSORS:
            return self._narrowest("weights") or "bfloat16"
        if "fp8" in self.method:
            return "fp8"
        if self.values.get("load_in_4bit") or "fp4" in self.method:
            return "4bit"
        # Each method has its own keys, and may give single modules another width.
        return f"{min(re.findall(_A_WIDTH, str(self.values)), default=8)}bit"

    @property
    def activations(self) -> str | None:
        return None if self.values.get("dequantize") else self._narrowest("input_activations")

    @property
    def layout(self) -> str:
        """Of GPTQ and AWQ. Releases of their tools name the key differently."""
        told = filter(None, map(self.values.get, ("checkpoint_format", "format", "version")))
        return str(next(told, "gemm" if self.method == "awq" else self.method)).lower()

    @property
    def has_the_usual_layout(self) -> bool:
        return self.layout in _USUAL_LAYOUTS.get(self.method, ())

    @property
    def missing_packages(self) -> list[str]:
        return [name for name in _PACKAGES.get(self.method, ()) if not find_spec(name.replace("-", "_"))]

    @property
    def runs_dequantized(self) -> bool:
        """Without their kernels, GPTQ and AWQ still give the values that they stand for."""
        return self.has_the_usual_layout and bool(self.missing_packages)

    @property
    def is_unpacked_to_run(self) -> bool:
        """transformers has no kernels for compressed-tensors either."""
        return self.runs_dequantized or self.method == COMPRESSED_TENSORS

    def _narrowest(self, part: str) -> str | None:
        groups = mapping(self.values.get("config_groups")).values()
        kinds = [each for group in groups if (each := mapping(mapping(group).get(part)))]
        if not (kind := min(kinds, key=lambda each: each.get("num_bits", 8), default=None)):
            return None
        return f"fp{kind.get('num_bits', 8)}" if kind.get("type") == "float" else f"{kind.get('num_bits', 8)}bit"


def scheme_of(config: Any) -> Scheme | None:
    saved = getattr(config, "quantization_config", None) or {}
    values = saved if isinstance(saved, dict) else saved.to_dict()
    method = values.get("quant_method")
    return Scheme(str(getattr(method, "value", method)).lower(), values) if method else None
