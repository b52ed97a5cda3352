"""Which device to use, how much memory it has left, and what this machine is."""

import gc
from importlib.metadata import version
from pathlib import Path

import psutil
import torch
import transformers

from workbench.schema.errors import WorkbenchError
from workbench.version import environment as base_environment

MEMORY_HINT = (
    "Use a smaller model, `dtype: bfloat16` or `quantization: nf4`, fewer different models in one run, or fewer tokens."
)
_CONTAINER = Path("/sys/fs/cgroup")


def choose_device(wanted: str | None) -> str:
    """A `device_map` for transformers. "auto" spreads the model over several GPUs."""
    if wanted in (None, "auto"):
        if torch.cuda.is_available():
            return "auto" if torch.cuda.device_count() > 1 else "cuda:0"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    device = torch.device(wanted)
    if device.type != "cpu" and (device.index or 0) >= getattr(torch, device.type).device_count():
        raise WorkbenchError(f"This machine, or this build of torch, has no device {wanted}. Use `device: auto`.")
    return "cuda:0" if wanted == "cuda" else str(wanted)


def free_bytes(device: str) -> int:
    if device == "auto":
        return sum(torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count()))
    if device.startswith("cuda"):
        return int(torch.cuda.mem_get_info(torch.device(device))[0])
    return min(psutil.virtual_memory().available, _container_room())


def total_bytes(device: str) -> int:
    if device.startswith(("cuda", "auto")):
        return int(torch.cuda.mem_get_info(None if device == "auto" else torch.device(device))[1])
    return min(psutil.virtual_memory().total, _container_room() + psutil.Process().memory_info().rss)


def _container_room() -> int:
    """In a container psutil reports the host's memory, and passing the container's limit kills the process."""
    try:
        limit = int((_CONTAINER / "memory.max").read_text())
        usage = dict(line.split() for line in (_CONTAINER / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):
        return 2**63
    return limit - int(usage.get("anon", 0))


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU and MPS allocators raise a plain RuntimeError.
    said = any(words in str(error).lower() for words in ("out of memory", "allocate memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def environment() -> dict[str, str]:
    facts = base_environment() | {
        "torch": str(torch.__version__),
        "transformers": transformers.__version__,
        "peft": version("peft"),
        "tokenizers": version("tokenizers"),
    }
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    return facts | ({"gpu": ", ".join(gpus)} if gpus else {})
