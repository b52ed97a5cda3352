"""What a run may use. Whoever operates the workbench decides that, and a case never does."""

import json
import re
from dataclasses import dataclass, field

from workbench.policy.keys import Keys
from workbench.policy.public import PublicPolicy
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_BATCH_PROMPTS, MAX_PROMPT_CHARACTERS, PUBLIC_PROMPT_CHARACTERS
from workbench.schema.settings import TEXTS, Settings

_IMAGE = re.compile(r'(?<="url": ")data:image/[^"]*')


@dataclass(frozen=True)
class Access:
    trust_remote_code: bool = False
    keys: Keys = field(default_factory=Keys)
    # Set where strangers write the cases.
    public: PublicPolicy | None = None

    def admit(self, case: Case) -> None:
        """Every run and every experiment passes here before anything is loaded or contacted."""
        for name, settings in case.resolved().items():
            _check_size(name, settings, PUBLIC_PROMPT_CHARACTERS if self.public else MAX_PROMPT_CHARACTERS)
        if self.public:
            self.public.admit(case)
        for use in self.keys.unapproved(case.resolved().values()):
            if self.public:
                raise WorkbenchError(
                    "This public workbench reads no environment variables. Remove `api_key_env`, and type the key "
                    "into its box."
                )
            raise WorkbenchError(
                f"{use.question} Nothing was sent. To allow it, pass `--send-key {use.variable}={use.origin}`, "
                "or in Python give the key in `api_keys`."
            )


def _check_size(name: str, settings: Settings, most: int) -> None:
    if (rows := len(settings.batch_with or [])) > MAX_BATCH_PROMPTS:
        raise WorkbenchError(f"`batch_with` holds {rows:,} prompts and the limit is {MAX_BATCH_PROMPTS}. Use fewer.")
    if (size := sum(map(_characters, settings.model_dump(include=set(TEXTS) - {"reported"}).values()))) > most:
        raise WorkbenchError(
            f'Lane "{name}" has {size:,} characters of prompt and other text, and the limit is {most:,}. Shorten it.'
        )


def _characters(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_characters, value))
    if isinstance(value, dict):
        # An image has limits of its own.
        return len(_IMAGE.sub("", json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)))
    return len(value) if isinstance(value, str) else int(value is not None)
