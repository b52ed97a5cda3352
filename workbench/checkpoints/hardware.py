"""Which device to use, how much memory it has left, and what this machine is."""

import gc
import re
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
_ARCHITECTURE = re.compile(r"(sm|compute)_(\d+)")
_CONTAINER = Path("/sys/fs/cgroup")


def choose_device(wanted: str | None) -> str:
    """For a model that fits on one."""
    if wanted in (None, "auto"):
        if not torch.cuda.is_available():
            return "mps" if torch.backends.mps.is_available() else "cpu"
        wanted = "cuda"
    device = torch.device(str(wanted))
    if device.type != "cpu" and (device.index or 0) >= getattr(torch, device.type).device_count():
        raise WorkbenchError(f"This machine, or this build of torch, has no device {wanted}. Use `device: auto`.")
    if device.type == "cuda":
        _check_kernels(device.index or 0)
    return "cuda:0" if wanted == "cuda" else str(wanted)


def _check_kernels(index: int) -> None:
    """torch calls such a card available, and fails at the first kernel with no word of why."""
    built = [(found[1], int(found[2])) for each in torch.cuda.get_arch_list() if (found := _ARCHITECTURE.match(each))]
    major, minor = torch.cuda.get_device_capability(index)
    own = 10 * major + minor
    # Machine code runs within one major version. Code for `compute_` is compiled for any later card.
    if not built or any(level <= own and (kind == "compute" or level // 10 == major) for kind, level in built):
        return
    is_old = own < min(level for _, level in built)
    raise WorkbenchError(
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} (compute capability "
        f"{major}.{minor}). Install {'the cu126 build of torch' if is_old else 'torch for a newer CUDA'}, or set "
        "`device: cpu`."
    )


def gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]


def has_fp8(device: str) -> bool:
    return device.startswith("cuda") and torch.cuda.get_device_capability(device) >= (8, 9)


def free_bytes(device: str) -> int:
    if device.startswith("cuda"):
        # torch keeps what it has freed, and the driver counts that as used.
        kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return int(torch.cuda.mem_get_info(torch.device(device))[0]) + kept
    return min(psutil.virtual_memory().available, _container_room())


def total_bytes(device: str) -> int:
    if device.startswith("cuda"):
        return int(torch.cuda.mem_get_info(torch.device(device))[1])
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
    names = ", ".join(map(torch.cuda.get_device_name, gpus()))
    return facts | ({"gpu": names} if names else {})
