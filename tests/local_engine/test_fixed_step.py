"""A batch's step could be a CUDA graph: its kernels, recorded once and replayed with no Python, give the same reply."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support import models
from tests.support.stock import run
from workbench.engines.local.fast.step import FixedStep

# Each of these waits for the device, copies from the host, or gives a shape that depends on values.
UNCAPTURABLE = {"item", "_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "lift_fresh"}


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, kernel, _types, args=(), kwargs=None):
        made = kernel(*args, **(kwargs or {}))
        self.kernels.append((kernel, args, kwargs or {}, made))
        return made

    @torch.inference_mode()
    def replay(self, output):
        fresh = {}
        for kernel, args, kwargs, recorded in self.kernels:
            now, options = tree_map_only(torch.Tensor, lambda each: fresh.get(id(each), each), (args, kwargs))
            for before, after in zip(tree_leaves(recorded), tree_leaves(kernel(*now, **options)), strict=True):
                assert torch.is_tensor(after), f"{kernel} gives a value to the host"
                assert after.shape == before.shape
                fresh[id(before)] = after
        return fresh[id(output)]


@pytest.mark.parametrize("kind", ["llama", "qwen2", "mistral"])
def test_a_recorded_step_replays_to_the_tokens_of_exact_lanes(kind, tmp_path, monkeypatch):
    model = models.tiny_model(tmp_path / "model", kind, models.SMOL)
    lanes = [
        {"adapter": models.adapter(tmp_path / "adapter", model), "system": "Be brief.", "max_new_tokens": 9},
        {"temperature": 0.9, "top_p": 0.9, "top_k": 40, "min_p": 0.01, "repetition_penalty": 1.3, "seed": 7},
        {"prefix": [500] * 6, "temperature": 0.8, "seed": 3},
        {"frequency_penalty": 0.5, "presence_penalty": 0.5},
    ]
    compute, graphs, replays = FixedStep.compute, {}, []

    def as_a_graph(step):
        # The check, which starts at the first token, reads the logits from Python.
        if step.rows[0].made == 1:
            return compute(step)
        if step not in graphs:
            assert not any(each._forward_hooks or each._forward_pre_hooks for each in step._model.base.modules())
            with Graph() as graph:
                graphs[step] = graph, compute(step)
            return graphs[step][1]
        replays.append(step)
        return graphs[step][0].replay(graphs[step][1])

    exact = run(model, lanes=lanes, max_new_tokens=24).lanes
    monkeypatch.setattr(FixedStep, "compute", as_a_graph)
    fast = run(model, lanes=lanes, max_new_tokens=24, mode="fast").lanes
    assert [(each.error, each.fallback) for each in fast] == [(None, None)] * 4
    assert [each.tokens.id for each in fast] == [each.tokens.id for each in exact]
    assert [each.tokens.top_ids for each in fast] == [each.tokens.top_ids for each in exact]
    ((graph, _),) = graphs.values()
    assert len(replays) == 20
    names = [kernel.overloadpacket.__name__ for kernel, *_ in graph.kernels]
    # A scalar that only fills a tensor is passed to its kernel by value.
    assert {name for at, name in enumerate(names) if "fill_" not in names[at : at + 3]} & UNCAPTURABLE == set()
