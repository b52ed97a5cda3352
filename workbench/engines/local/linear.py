"""Linear layers for several rows on a CPU, where torch's own cost nearly as much as each row alone."""

import math
from functools import partial
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from workbench.checkpoints import hardware
from workbench.checkpoints.cloning import clone_sharing_weights
from workbench.checkpoints.placement import has_plain_weights

# So many weights, widened to float32, stay in the processor's cache until they are used.
_BLOCK = 2**20
# Up to so many rows, MKL is quicker with the weights on the left, where it reads them once for all rows.
_FEW_ROWS = 7
# For each matrix: its packed copy and the factor on that, or `None` where float16 cannot hold it.
_PACKED: Any = WeakIdKeyDictionary()


def tune_linear_layers(model: Any, *, pack: bool = False) -> None:
    """With `pack`, keeps a float16 copy of each matrix that fits one exactly, if there is memory to spare."""
    # The copies of a quantized model share their layers, so exact lanes would be changed too.
    if model.device.type != "cpu" or not torch.backends.mkl.is_available() or not has_plain_weights(model):
        return
    layers = [each for each in model.modules() if type(each) is torch.nn.Linear and _fewest_rows(each.weight.dtype)]
    needed = sum(2 * each.weight.numel() for each in layers if each.weight not in _PACKED)
    pack = pack and "fbgemm" in torch.backends.quantized.supported_engines and 4 * needed < hardware.free_bytes("cpu")
    for layer in layers:
        if pack and layer.weight not in _PACKED:
            _PACKED[layer.weight] = _packed(layer.weight)
        if pack and (packed := _PACKED[layer.weight]):
            vars(layer)["forward"] = partial(_packed_linear, packed[0], packed[1], layer.bias)
        elif fewest := _fewest_rows(layer.weight.dtype):
            vars(layer)["forward"] = partial(_linear, layer.weight, layer.bias, fewest)


@torch.no_grad()
def _packed(weight: torch.Tensor) -> tuple[Any, float] | None:
    """Scaled to the top of float16's range, a bfloat16 matrix loses nothing above a billionth of its peak."""
    low, high = weight.aminmax()
    if not 2**-64 < (peak := float(torch.maximum(-low, high))) < 2**64:
        return None
    factor = 2.0 ** (math.frexp(peak)[1] - 15)
    scaled = weight.float() / factor
    if weight.dtype == torch.float32 and (scaled - scaled.half()).abs().max() > 2**-24:
        return None
    return torch.ops.quantized.linear_prepack_fp16(scaled, None), factor


def _packed_linear(packed: Any, factor: float, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    """FBGEMM widens each weight as it multiplies, and sums in float32."""
    outputs: torch.Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs.float(), packed).mul_(factor)
    return (outputs if bias is None else outputs + bias).to(inputs.dtype)


def _fewest_rows(dtype: torch.dtype) -> int | None:
    """From how many rows widening pays. It never does where the processor has instructions for this type."""
    if dtype == torch.bfloat16 and not torch.cpu._is_avx512_bf16_supported():
        # oneDNN emulates it on any AVX-512 processor, and is the quicker for few rows.
        return 32 if torch.ops.mkldnn._is_mkldnn_bf16_supported() else 3
    if dtype == torch.float16 and not torch.ops.mkldnn._is_mkldnn_fp16_supported():
        return 3
    return 2 if dtype == torch.float32 else None


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, fewest: int, inputs: torch.Tensor) -> torch.Tensor:
    """Sums in float32 and rounds once, as torch does, so that the same values overflow."""
    rows = inputs.numel() // weight.shape[1]
    if rows < fewest or (rows > _FEW_ROWS and weight.dtype == torch.float32):
        return torch.nn.functional.linear(inputs, weight, bias)
    wide = inputs.reshape(rows, -1).float()
    blocks = [weight] if weight.dtype == torch.float32 else weight.split(max(_BLOCK // weight.shape[1], 1))
    products = [torch.mm(each.float(), wide.T).T if rows <= _FEW_ROWS else wide @ each.float().T for each in blocks]
    outputs = products[0] if len(products) == 1 else torch.cat(products, dim=1)
    return (outputs if bias is None else outputs + bias).to(inputs.dtype).contiguous().view(*inputs.shape[:-1], -1)


def for_measuring(model: Any) -> Any:
    """Its own modules, for passes that make no tokens, and so need not round as `generate` does."""
    tune_linear_layers(own := clone_sharing_weights(model))
    return own
