"""Whether a batch gives the logits that a lane gave alone."""

import torch

# The batch repeats this many of the steps that a lane took alone after its prompt, and must agree with them.
CHECKED_STEPS = 2
# How far apart two rows may be, as a share of the logits' spread. Kernels round differently with the size of the batch:
# on a CPU, SmolLM2 moves by up to 0.02 in bfloat16, 0.003 in float16 and 0.000002 in float32.
_ROUNDING = {torch.bfloat16: 0.1, torch.float16: 0.02}
_FLOAT32_ROUNDING = 0.001


def disagreement(exact: torch.Tensor, batched: torch.Tensor, dtype: torch.dtype) -> str | None:
    finite = exact.isfinite()
    if not torch.equal(finite, batched.isfinite()):
        return "other logits were NaN or infinite"
    if finite.sum() < 2:
        return None
    exact, batched = exact[finite].cpu().double(), batched[finite].cpu().double()
    apart, spread = float((batched - exact).std()), float(exact.std())
    # GPT-2's logits lie far from zero, where one last digit is a good part of their spread.
    last_digit = torch.finfo(dtype).eps * float(exact.abs().median())
    if apart <= _ROUNDING.get(dtype, _FLOAT32_ROUNDING) * spread + last_digit:
        return None
    return f"the logits differed by {apart:.2g}, at a spread of {spread:.2g}"
