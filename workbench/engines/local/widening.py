"""A float16 model that computes in float32, without a second copy of its weights."""

from typing import Any

import torch

from workbench.checkpoints.cloning import clone_sharing_weights


def widened(model: Any) -> Any:
    """Each module's weights are widened for the length of its call. The model itself is left as it is."""
    own = clone_sharing_weights(model)
    for module in own.modules():
        if type(module) is torch.nn.Embedding:
            module.register_forward_hook(lambda _module, _args, output: output.float())
        elif module._parameters:
            _widen_while_it_runs(module)
    return own


def _widen_while_it_runs(module: torch.nn.Module) -> None:
    narrow = {name: each for name, each in module._parameters.items() if each is not None and each.is_floating_point()}
    # An attribute is found before a parameter of the same name.
    attributes = vars(module)
    module.register_forward_pre_hook(
        lambda *_: attributes.update({name: each.float() for name, each in narrow.items()})
    )
    module.register_forward_hook(lambda *_: attributes.update(narrow))
