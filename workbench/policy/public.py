"""What strangers may ask of a workbench that is open to them."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from workbench.schema.case import Case
from workbench.schema.conversation import images_of
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import PUBLIC_DOWNLOAD_CAPS, PUBLIC_MEMORY_CAPS, PUBLIC_MODEL_GB
from workbench.schema.settings import Settings

# The examples' checkpoints are built from one model, and are allowed wherever it is.
PLANTED = "planted:"
PLANTED_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_MODELS = (PLANTED_BASE, "openai-community/gpt2", "HuggingFaceTB/*", "Qwen/*")

AT_HOME = "To use it, run the workbench on your own machine."
_HUB_ID = re.compile(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{7,40}")


def gguf_in_repository(name: str) -> tuple[str, str | None]:
    """The repository and the file of `owner/name/file.gguf`. Any other name has no file."""
    found = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[\w.-]*/)?\w[\w.-]*\.gguf)", name, re.ASCII)
    return (found[1], found[2]) if found else (name, None)


def is_folder_entry(entry: str) -> bool:
    return entry.startswith(("/", "./"))


@dataclass(frozen=True)
class PublicPolicy:
    """The owner's choices. A model is a Hub id, with `*` and an `@revision` as needed, or the owner's own folder."""

    models: tuple[str, ...] = DEFAULT_MODELS
    max_model_gb: float = PUBLIC_MODEL_GB
    endpoints: tuple[str, ...] = ()

    @property
    def max_model_bytes(self) -> int:
        return int(self.max_model_gb * 1e9)

    @property
    def memory_bytes(self) -> int:
        return self.max_model_bytes * PUBLIC_MEMORY_CAPS

    @property
    def download_bytes(self) -> int:
        return self.max_model_bytes * PUBLIC_DOWNLOAD_CAPS

    def admit(self, case: Case) -> None:
        """Decides from the text alone, so that a refusal tells nothing about this machine."""
        if isinstance(case.prompts, str):
            raise WorkbenchError("This public workbench opens no path. Upload the prompts, or type them.")
        for settings in case.resolved().values():
            self.admit_lane(settings)

    def admit_lane(self, settings: Settings) -> None:
        if settings.endpoint:
            self._admit_endpoint(settings.endpoint)
        elif settings.device not in (None, "auto", "cpu"):
            raise WorkbenchError("This public workbench chooses the GPU itself. Remove `device`.")
        if not all(url.startswith("data:") for url in images_of(settings)):
            raise WorkbenchError("This public workbench opens no path or address. Upload the image.")
        if isinstance(settings.trained_on, str):
            raise WorkbenchError("This public workbench opens no path. Upload the training rows.")
        if "model" in (settings.extra_body or {}):
            raise WorkbenchError("This public workbench takes `model` only as a setting. Take it out of `extra_body`.")
        for role, name, revision in files_named(settings):
            self.admit_name(role, name, revision)

    def admit_name(self, role: str, name: str, revision: str | None) -> None:
        if self.offers_folder(name):
            return
        hub_id = PLANTED_BASE if name.startswith(PLANTED) else gguf_in_repository(name)[0]
        if not _HUB_ID.fullmatch(hub_id) or ".." in hub_id:
            raise WorkbenchError(
                f"The {role} is not a Hub id such as owner/name, and this public workbench opens no local paths. "
                f"{AT_HOME}"
            )
        if not self._revisions(hub_id):
            raise WorkbenchError(
                f"The {role} {name} is not allowed on this public workbench, which takes {', '.join(self.models)}. "
                f"{AT_HOME}"
            )
        # Anyone can put files in another's repository under a pull request's revision.
        if revision and not (self.lists_revision(hub_id, revision) or _COMMIT.fullmatch(revision)):
            raise self.other_revision(name)
        if not revision and not self.lists_revision(hub_id, "main"):
            raise self.other_revision(name)

    def offers_folder(self, name: str) -> bool:
        return is_folder_entry(name) and name in self.models

    def names_exactly(self, name: str) -> bool:
        return name.lower() in (entry.partition("@")[0].lower() for entry in self.models)

    def lists_revision(self, name: str, revision: str) -> bool:
        return any(fnmatchcase(revision, pattern) for pattern in self._revisions(name))

    def other_revision(self, name: str) -> WorkbenchError:
        allowed = " or ".join(dict.fromkeys(self._revisions(name)))
        return WorkbenchError(f"This public workbench takes {name} only at revision {allowed}. Change `revision`.")

    def _revisions(self, name: str) -> list[str]:
        entries = (entry.partition("@") for entry in self.models if not is_folder_entry(entry))
        return [at or "main" for pattern, _, at in entries if fnmatchcase(name.lower(), pattern.lower())]

    def _admit_endpoint(self, endpoint: str) -> None:
        allowed = [parse_endpoint(each).base for each in self.endpoints]
        if parse_endpoint(endpoint).base not in allowed:
            contacts = f"only {', '.join(allowed)}" if allowed else "no servers"
            raise WorkbenchError(
                f"That `endpoint` is not allowed on this public workbench, which contacts {contacts}. {AT_HOME}"
            )


def files_named(settings: Settings) -> list[tuple[str, str, str | None]]:
    """The role, name and revision of all that a lane loads. A server's model and adapter are only served names."""
    named = []
    if settings.model and not settings.endpoint:
        named += [("model", settings.model, settings.revision), *(("adapter", x, None) for x in settings.adapters)]
    if settings.tokenizer:
        own = settings.tokenizer == settings.model
        named.append(("tokenizer", settings.tokenizer, settings.revision if own else None))
    return named
