"""Linear layers for several rows on a CPU, where torch's own cost nearly as much as each row alone."""

from functools import partial
from typing import Any

import torch

from workbench.checkpoints.models import clone_sharing_weights

# So many weights, widened to float32, stay in the processor's cache until they are used.
_BLOCK = 2**20


def tune_linear_layers(model: Any) -> None:
    if model.device.type != "cpu" or not torch.backends.mkl.is_available():
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and (fewest := _fewest_rows(module.weight.dtype)):
            vars(module)["forward"] = partial(_linear, module.weight, module.bias, fewest)


def _fewest_rows(dtype: torch.dtype) -> int | None:
    """From how many rows it pays. It never does where the processor multiplies this type itself."""
    if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return 3
    if dtype == torch.float16 and not torch.ops.mkldnn._is_mkldnn_fp16_supported():
        return 3
    return 2 if dtype == torch.float32 else None


def _linear(weight: torch.Tensor, bias: torch.Tensor | None, fewest: int, inputs: torch.Tensor) -> torch.Tensor:
    """Sums in float32 and rounds once, as torch does, so that the same values overflow."""
    if inputs.numel() < fewest * weight.shape[1]:
        return torch.nn.functional.linear(inputs, weight, bias)
    # With the weights on the left, MKL reads them once for all rows.
    columns = inputs.reshape(-1, weight.shape[1]).float().T
    if weight.dtype == torch.float32 or weight.numel() <= _BLOCK:
        product = torch.mm(weight.float(), columns)
    else:
        blocks = weight.split(max(_BLOCK // weight.shape[1], 1))
        product = torch.cat([torch.mm(block.float(), columns) for block in blocks])
    outputs = product.T if bias is None else product.T + bias
    return outputs.to(inputs.dtype, memory_format=torch.contiguous_format, copy=True).view(*inputs.shape[:-1], -1)


def for_measuring(model: Any) -> Any:
    """Its own modules, for passes that make no tokens. Not in float16, where one rounding decides an overflow."""
    if (own := clone_sharing_weights(model)) is not None and own.dtype == torch.bfloat16:
        tune_linear_layers(own)
    return own or model
