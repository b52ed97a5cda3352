"""Peak memory and time of `workbench check` and of a weights diff on a 7B-shaped checkpoint, beside a small one.

It writes 15 GB of random weights to a temporary folder. Peak memory is the child's maximum resident size.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARDS = 4


def write_checkpoint(folder: Path) -> None:
    """Qwen2.5-7B's shape, with SmolLM2's tokenizer."""
    import torch
    import transformers
    from safetensors.torch import save_file

    config = transformers.Qwen2Config(
        vocab_size=152_064,
        hidden_size=3584,
        intermediate_size=18_944,
        num_hidden_layers=28,
        num_attention_heads=28,
        num_key_value_heads=4,
        dtype="bfloat16",
    )
    config.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: each.shape for name, each in transformers.Qwen2ForCausalLM(config).state_dict().items()}
    where = {name: f"model-{number % SHARDS}.safetensors" for number, name in enumerate(shapes)}
    for file in set(where.values()):
        rows = {name: torch.randn(shape[-1]).bfloat16() for name, shape in shapes.items() if where[name] == file}
        save_file({name: row.expand(shapes[name]).contiguous() for name, row in rows.items()}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": where}))


def check(label: str, model: str, cache: str) -> None:
    began = perf_counter()
    command = [sys.executable, "-m", "workbench", "check", model, "--json"]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"WORKBENCH_CACHE": cache})
    lane = json.load(child.stdout)["lanes"][0]
    usage = os.wait4(child.pid, 0)[2]
    tensors = lane["audit"]["weights"]["tensors"]
    print(
        f"| {label} | {tensors} | {usage.ru_maxrss / 2**20:.2f} GiB | {perf_counter() - began:.0f} s |",
        lane["unobserved"] or "",
    )


def diff(good: str, bad: str) -> None:
    import resource

    from workbench.checkpoints.diff.measure import diff_lanes
    from workbench.checkpoints.loader import Loader
    from workbench.checkpoints.model_cache import ModelCache
    from workbench.schema.settings import Settings

    began = perf_counter()
    found = diff_lanes(Settings(model=good), Settings(model=bad), Loader(ModelCache(), False, lambda _: None))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"| 7B shape, weights diff | {len(found.tensors)} | {peak:.2f} GiB | {perf_counter() - began:.0f} s |")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        diff(*sys.argv[1:])
    elif len(sys.argv) > 1:
        write_checkpoint(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            # In a child, since a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, __file__, folder], check=True)
            print("| Checkpoint | Tensors | Peak memory | Time |\n|---|---|---|---|")
            check("SmolLM2-135M", SMALL, cache)
            check("7B shape, bfloat16", folder, cache)
            check("the same, cached", folder, cache)
            # The same files under links, and one more, so that they are read and not taken to be equal.
            shutil.copytree(folder, other := Path(cache, "other"), copy_function=os.symlink)
            (other / "README.md").touch()
            env = os.environ | {"WORKBENCH_CACHE": cache}
            subprocess.run([sys.executable, __file__, folder, other], check=True, env=env)
