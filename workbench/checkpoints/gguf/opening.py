"""From a `.gguf` file, on disk or on the Hub, to a checkpoint."""

from pathlib import Path

from workbench.checkpoints.cache_folder import built_whole
from workbench.checkpoints.failures import loading
from workbench.checkpoints.finding import Checkpoint, download
from workbench.checkpoints.gguf.header import derived_folder, split_names
from workbench.checkpoints.gguf.small_files import write_small_files
from workbench.checkpoints.gguf.tensors import GgufModel
from workbench.checkpoints.progress import reporting_bar
from workbench.policy.public import gguf_in_repository
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress


def open_gguf(name: str, file: Path, on_progress: OnProgress) -> Checkpoint:
    files = [file.with_name(each) for each in split_names(file.name)]
    if missing := [each.name for each in files if not each.is_file()]:
        raise WorkbenchError(
            f"{name} is split into {len(files)} files, and {missing[0]} is not beside it. Download all."
        )
    on_progress(Progress(f"Reading {name}"))
    model = GgufModel(tuple(files))
    if model.metadata.get("general.type") == "adapter" or any(".lora_" in each.name for _, each in model.stored):
        raise WorkbenchError(f"{name} is a LoRA in GGUF form, not a model. Load it in llama-server with --lora.")
    if model.architecture == "clip":
        raise WorkbenchError(f"{name} is a vision projector (mmproj), not a model. Give the model's own GGUF file.")
    folder = derived_folder(files[0])
    if not folder.is_dir():
        with loading(f"the metadata of {name}", "Convert the model again."), built_whole(folder) as draft:
            write_small_files(model, draft)
    return Checkpoint(name, folder, gguf=model)


def fetch_gguf(name: str, revision: str | None, on_progress: OnProgress, *, anonymous: bool = False) -> Path:
    repository, file = gguf_in_repository(name)
    bar = reporting_bar(f"Downloading {name}", on_progress)
    paths = [download(repository, each, revision, bar, anonymous) for each in split_names(file or "")]
    return paths[0]
