"""When only the prompt separates a broken lane from a sound one: is it the wording or the length?"""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.diagnosis.search import Search, Steps
from workbench.diagnosis.trials import Overrides, horizon, lane_settings
from workbench.schema.case import Settings
from workbench.schema.diagnosis import Experiment
from workbench.schema.trace import LaneTrace, Trace

_CONTROLS = 3
# Words for controls. They are common enough to be one token each in most vocabularies.
_FILLERS = (
    "Please answer the next question with care and keep it short",
    "We are going to talk about a few things that matter today",
    "Be kind and clear when you write back to the person here",
)
# Shrinking gets about this many generated tokens in all, spread over its runs.
_SHRINKING_TOKENS, _FEWEST_RUNS, _MOST_RUNS = 200, 3, 16
_PROMPT_SETTINGS = ("system", "prompt", "messages")

Count = Callable[[Settings], int | None]


@dataclass(frozen=True)
class Flip:
    trigger: str | None
    smallest: dict[str, str] | None
    sentences: list[str]


def sound_neighbour(trace: Trace, lane: LaneTrace, code: str) -> LaneTrace | None:
    """A lane that ran as far without the fault, and differs only in its prompt."""

    def rest(each: LaneTrace) -> dict[str, object]:
        return {name: value for name, value in each.settings.items() if name not in (*_PROMPT_SETTINGS, "reported")}

    def prompt(each: LaneTrace) -> object:
        return [each.settings.get(name) for name in _PROMPT_SETTINGS] if each.server else each.prompt_ids

    spoilt = {each.lane for each in trace.findings if each.code == code or code in each.folded}
    sound = (each for each in trace.lanes if each.name not in spoilt and each.finish in ("stop", "length"))
    return next((each for each in sound if rest(each) == rest(lane) and prompt(each) != prompt(lane)), None)


def examine_flip(search: Search, trace: Trace, sound: LaneTrace, count: Count) -> Steps[Flip]:
    broken, given, other = search.subject.lane, search.lab.settings, lane_settings(trace, sound.name)
    field = "system" if (given.prompt, given.messages) == (other.prompt, other.messages) else "prompt"
    # Nothing in which the lanes differ may stay in a control, or it would carry the suspect words along.
    rest: Overrides = {} if field == "system" else {"system": other.system, "messages": None}
    lengths = len(broken.prompt_ids), len(sound.prompt_ids)

    def fails_at(length: int) -> Steps[list[bool]]:
        fails = []
        for text in _controls(given.model_copy(update=rest), field, getattr(other, field) or "", length, count):
            title = f'other wording, {length} tokens: "{text[:60]}"'
            fails.append((yield from search.observe(title, rest | {field: text})))
        return fails

    trigger: str | None = "prompt-wording"
    if lengths[0] == lengths[1]:
        why = f'it is sound in "{sound.name}", whose prompt has as many tokens'
    elif not all(as_long := (yield from fails_at(lengths[0]))):
        why = f"{as_long.count(False)} of {len(as_long)} other prompts of the same {lengths[0]} tokens are sound"
    elif any(as_sound := (yield from fails_at(lengths[1]))):
        why = f'{sum(as_sound)} of {len(as_sound)} other prompts as long as the sound one in "{sound.name}" fail'
    elif as_long and as_sound:
        trigger = "prompt-length"
        why = f"every prompt of {lengths[0]} tokens that was tried fails, and every one of {lengths[1]} is sound"
    else:
        trigger, why = (
            None,
            "wording and length could not be told apart, for want of other prompts of both token counts",
        )
        search.log.append(Experiment(name="wording against length", outcome="skipped", detail=why))
    opening = {"prompt-wording": "The wording triggers it, not the length", "prompt-length": "The length triggers it"}
    sentences = [f"{opening.get(trigger or '', 'The prompt triggers it')}: {why}."]
    if given.messages:
        search.log.append(Experiment(name="shorter prompts", outcome="skipped", detail="a conversation is not shrunk"))
    smallest = None if given.messages else _shrink(search)
    if smallest:
        parts = " and ".join(f'{name} "{text}"' for name, text in smallest.items())
        sentences.append(f"The smallest failing prompt found has {parts}.")
    return Flip(trigger, smallest, sentences)


def _controls(given: Settings, field: str, sound_text: str, length: int, count: Count) -> list[str]:
    """Texts for `field` that bring the whole prompt to `length` tokens, the first close to the sound lane's."""
    found = []
    for words in (f"{sound_text} {_FILLERS[0]}".split(), *(filler.split() for filler in _FILLERS)):
        endless = words * (length // len(words) + 1)
        low, high = 1, len(endless)
        while low < high:
            middle = (low + high) // 2
            short = (count(given.model_copy(update={field: " ".join(endless[:middle])})) or 0) < length
            low, high = (middle + 1, high) if short else (low, middle)
        text = " ".join(endless[:low])
        if text not in (sound_text, getattr(given, field)) and count(given.model_copy(update={field: text})) == length:
            found.append(text)
    return list(dict.fromkeys(found))[:_CONTROLS]


def _shrink(search: Search) -> dict[str, str] | None:
    """Drop ever smaller runs of words for as long as the fault stays and the budget lasts."""
    given, finding = search.lab.settings, search.subject.finding
    kept = {name: text for name in ("prompt", "system") if (text := getattr(given, name))}
    runs = budget = min(max(_SHRINKING_TOKENS // horizon(finding), _FEWEST_RUNS), _MOST_RUNS)
    for name in kept:
        # Text without spaces, such as Chinese, shrinks by characters.
        joiner = " " if " " in kept[name] or kept[name].isascii() else ""
        words = kept[name].split(" ") if joiner else list(kept[name])
        size, start = max(len(words) // 2, 1), 0
        while runs and size and len(words) > 1:
            fewer = words[:start] + words[start + size :]
            runs -= 1
            if fewer and search.lab.run("a shorter prompt", kept | {name: joiner.join(fewer)}, finding).shows(
                finding.code
            ):
                words, kept[name] = fewer, joiner.join(fewer)
            else:
                start += size
            if start >= len(words):
                size, start = size // 2, 0
    if kept:
        detail = f"the smallest that still fails, of {budget - runs} tried"
        search.log.append(Experiment(name="shorter prompts", change=dict(kept), outcome="fault stays", detail=detail))
    return kept or None
