"""What the `template` setting may hold, and LLaMA-Factory's named templates in each release's form."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

Release = tuple[int, int, int]


class Special(Enum):
    """One of the tokenizer's own tokens, by its attribute. It is left out where the tokenizer has none."""

    BOS = "bos_token"
    EOS = "eos_token"


Piece = str | Special
BOS, EOS = Special.BOS, Special.EOS


@dataclass(frozen=True)
class NamedTemplate:
    """`{}` stands for a turn's text. Each piece is tokenized alone, so ids can differ from the joined text's."""

    user: tuple[Piece, ...] = ("{}",)
    assistant: tuple[Piece, ...] = ("{}", EOS)
    system: tuple[Piece, ...] = ("{}",)
    opening: tuple[Piece, ...] = ()
    system_inside_user: bool = False
    default_system: str = ""
    # Besides the tokenizer's end token.
    stops: tuple[str, ...] = ()
    stops_at_extra_specials: bool = False

    def pieces(self, turns: Sequence[Mapping[str, Any]]) -> list[Piece]:
        """Raises `ValueError` for a turn that the template has no form for."""
        given = turns[0]["content"] if turns[0]["role"] == "system" else None
        text = given or self.default_system
        system = _filled(self.system, text) if text else []
        lead = str(system.pop()) if system and self.system_inside_user else ""
        pieces = [*self.opening, *system]
        for turn in turns[given is not None :]:
            form = {"user": self.user, "assistant": self.assistant}.get(turn["role"])
            if form is None or turn.get("tool_calls"):
                raise ValueError("A named template takes one system prompt, then plain user and assistant turns")
            pieces += _filled(form, lead + turn["content"])
            lead = ""
        return [piece for piece in pieces if piece]


def _filled(form: tuple[Piece, ...], text: str) -> list[Piece]:
    return [piece.replace("{}", text) if isinstance(piece, str) else piece for piece in form]


def _history(first: NamedTemplate, changes: dict[Release, dict[str, Any]]) -> dict[Release, NamedTemplate]:
    form = replace(first, stops_at_extra_specials=True)
    forms: dict[Release, NamedTemplate] = {(0, 0, 0): form}
    for since in sorted({*changes, (0, 9, 2)}):
        form = forms[since] = replace(form, stops_at_extra_specials=since < (0, 9, 2), **changes.get(since, {}))
    return forms


_CHATML = NamedTemplate(
    user=("<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n",),
    assistant=("{}", "<|im_end|>", "\n"),
    system=("<|im_start|>system\n{}<|im_end|>\n",),
)
_CHATML_IN_ONE_PIECE = {"assistant": ("{}<|im_end|>\n",)}
_HEADER = "<|start_header_id|>%s<|end_header_id|>\n\n"
_HELPFUL = "You are a helpful assistant."

# Each name's first form, and what changed in which release. Read from releases 0.8.0 to 0.9.5.
_FORMS = {
    "default": _history(
        NamedTemplate(user=("Human: {}\nAssistant: ",), assistant=("{}", EOS, "\n"), system=("{}\n",)),
        {
            (0, 8, 3): {"user": ("Human: {}\nAssistant:",)},
            (0, 9, 2): {"system": ("System: {}\n",)},
            (0, 9, 3): {"user": ("Human: {}", EOS, "\nAssistant:"), "system": ("System: {}", EOS, "\n")},
        },
    ),
    "mistral": _history(
        NamedTemplate(user=("[INST] {} [/INST]",), opening=(BOS,)),
        {
            (0, 9, 2): {
                "user": ("[INST] {}[/INST]",),
                "assistant": (" {}", EOS),
                "system": ("{}\n\n",),
                "system_inside_user": True,
            }
        },
    ),
    "qwen": _history(
        replace(_CHATML, default_system=_HELPFUL, stops=("<|im_end|>",)),
        {
            (0, 9, 2): _CHATML_IN_ONE_PIECE,
            (0, 9, 3): {"default_system": f"You are Qwen, created by Alibaba Cloud. {_HELPFUL}"},
        },
    ),
    "chatml": _history(replace(_CHATML, stops=("<|im_end|>", "<|im_start|>")), {(0, 9, 2): _CHATML_IN_ONE_PIECE}),
    "llama3": _history(
        NamedTemplate(
            user=(_HEADER % "user" + "{}<|eot_id|>" + _HEADER % "assistant",),
            assistant=("{}", "<|eot_id|>"),
            system=(_HEADER % "system" + "{}<|eot_id|>",),
            opening=(BOS,),
            default_system=_HELPFUL,
            stops=("<|eot_id|>",),
        ),
        {
            (0, 8, 2): {"default_system": ""},
            (0, 9, 2): {"assistant": ("{}<|eot_id|>",), "stops": ("<|eot_id|>", "<|eom_id|>")},
        },
    ),
    "alpaca": _history(
        NamedTemplate(
            user=("### Instruction:\n{}\n\n### Response:\n",),
            assistant=("{}", EOS, "\n\n"),
            default_system="Below is an instruction that describes a task. "
            "Write a response that appropriately completes the request.\n\n",
        ),
        {},
    ),
    "empty": _history(NamedTemplate(assistant=("{}",), opening=(BOS,)), {(0, 8, 3): {"opening": ()}}),
}
NAMES = tuple(_FORMS)
OLDEST_READ: Release = (0, 8, 0)
# What a bare name means. It stays when later forms are added, so that a saved case keeps its prompt.
BARE_NAME: Release = (0, 9, 5)


def release_of(version: str) -> Release | None:
    """`v0.9.2.dev0` counts as 0.9.2."""
    found = re.match(r"v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?", version.strip())
    return (int(found[1]), int(found[2]), int(found[3] or 0)) if found else None


def named_template(value: str | None) -> NamedTemplate | None:
    """The form that `qwen` or `qwen@0.9.1` names. `None` for any other `template`."""
    name, pinned, version = (value or "").partition("@")
    release = release_of(version) if pinned else BARE_NAME
    if name not in _FORMS or release is None:
        return None
    return _FORMS[name][max(since for since in _FORMS[name] if since <= release)]


def check_template(value: str) -> str:
    if re.search(r"\{[{%]", value):
        return value
    word = value.strip().lower()
    if word != "raw" and not named_template(word):
        raise ValueError(
            f"should be `raw`, Jinja text, or one of {', '.join(NAMES)}, with a LLaMA-Factory release if it matters, "
            "as in `default@0.8.3`. Leave it out to use the tokenizer's own"
        )
    return word
