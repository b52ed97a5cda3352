"""What a checkpoint that a stranger names may hold."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from transformers import CONFIG_MAPPING

from workbench.checkpoints.failures import loading
from workbench.checkpoints.finding import Checkpoint
from workbench.checkpoints.model_class import without_weights
from workbench.checkpoints.quantized.scheme import scheme_of
from workbench.policy.public import AT_HOME, PublicPolicy
from workbench.schema.errors import WorkbenchError

# Keys with which a config makes transformers or peft open another file, repository or module.
_REDIRECTS = {"transformers_weights", "configuration_files", "fast_tokenizer_files", "gguf_file", "megatron_config"}
_PATH_KEY = re.compile(r"\w+_file|vocab|merges")
# Older releases wrote their author's own paths here, and transformers never reads them.
_LEFTOVER_PATHS = ("special_tokens_map_file", "tokenizer_file", "full_tokenizer_file")
_OF_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
# Other kinds can name further adapters, models or tokenizers to load.
_PLAIN_ADAPTERS = ("LORA", "ADALORA", "IA3", "LOHA", "LOKR", "PREFIX_TUNING")
# Modules and ranks are built from these before any weight is read. The largest models stay well below.
_COUNT_KEY, _MOST_COUNTED = re.compile(r"r|(n|num)_\w*(layers?|experts)"), 1_024
# Four-bit checkpoints pack two weights into a byte.
_MOST_WEIGHTS_A_BYTE = 2


@dataclass(frozen=True, kw_only=True)
class Vetted(Checkpoint):
    """Refuses to exist if its configs are unsafe, and gives only safetensors within the size cap."""

    public: PublicPolicy
    for_visitor: bool = True

    def __post_init__(self) -> None:
        if self.has("config.json") and self.has("adapter_config.json"):
            raise _refused(self.name, "holds both a model and an adapter")
        for file in filter(self.has, ("config.json", "tokenizer_config.json", "adapter_config.json", *_OF_PROCESSORS)):
            vet_config(self.name, self.json(file), file)

    def weight_names(self, choices: tuple[str, ...]) -> list[str]:
        names = super().weight_names(choices)
        if not all(name.endswith(".safetensors") for name in names):
            raise pickled(self.name)
        check_size(self.name, sum(map(self.size_of, names)), self.public)
        return names

    def has(self, file: str) -> bool:
        # An index of shards can name any path.
        return "/" not in file and "\\" not in file and super().has(file)

    def size_of(self, file: str) -> int:
        return (self.folder / file).stat().st_size


def vet_config(name: str, config: dict[str, Any], file: str) -> None:
    if problem := next(_problems(config, file), None):
        raise _refused(name, f"{problem} in its {file}")


def _problems(config: dict[str, Any], file: str) -> Iterator[str]:
    if file == "adapter_config.json" and config.get("peft_type") not in _PLAIN_ADAPTERS:
        yield f"has a `peft_type` other than {', '.join(_PLAIN_ADAPTERS)}"
    levels = [config]
    for level in levels:
        levels += [value for value in level.values() if isinstance(value, dict)]
        for key, value in level.items():
            is_path = isinstance(value, str) and _PATH_KEY.fullmatch(key) and key not in _LEFTOVER_PATHS
            if value and (key in _REDIRECTS or (is_path and re.search(r"[/\\]", value))):
                yield f"points to other files with `{key}`"
            elif key.endswith("_implementation") and "/" in str(value):
                yield "names kernel code to download"
            elif key == "auto_map" and file == "config.json" and not _is_built_in(config):
                yield "asks for remote code with `auto_map`"
            elif isinstance(value, int) and value > _MOST_COUNTED and _COUNT_KEY.fullmatch(key):
                yield f"has a `{key}` above {_MOST_COUNTED:,}"


def _is_built_in(config: dict[str, Any]) -> bool:
    """Then transformers uses its own code, and ignores what comes with the checkpoint."""
    return str(config.get("model_type")) in CONFIG_MAPPING


def vet_layout(checkpoint: Checkpoint, config: Any, public: PublicPolicy) -> None:
    """transformers makes up the weights that a file lacks, so a small file can ask for a huge model."""
    with loading(checkpoint.name, "Check its config.json."):
        model = without_weights(config, text_only=False)
    count = sum(each.numel() for each in (*model.parameters(), *model.buffers()))
    stays_packed = (scheme := scheme_of(config)) and not scheme.is_unpacked_to_run
    check_size(checkpoint.name, count // _MOST_WEIGHTS_A_BYTE if stays_packed else count, public)


def check_size(name: str, size: int, public: PublicPolicy) -> None:
    if size > public.max_model_bytes:
        raise WorkbenchError(
            f"{name} takes at least {size / 1e9:.3g} GB, and the size cap of this public workbench is "
            f"{public.max_model_gb:g} GB. {AT_HOME}"
        )


def pickled(name: str) -> WorkbenchError:
    return _refused(name, "has pickled weights in place of safetensors")


def _refused(name: str, reason: str) -> WorkbenchError:
    return WorkbenchError(f"{name} {reason}, which this public workbench does not load. {AT_HOME}")
