"""Most trainers put the prompt into the loss too, so a fine-tune knows by heart what every row's prompt had."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from os.path import commonprefix

from workbench.analysis.learning import SURE
from workbench.engines.local.predicting import text_ids
from workbench.engines.local.training.answers import Rater
from workbench.engines.local.training.untrained import untrained_in

_LONGEST_OPENING, _LONGEST_HEADING = 512, 48
# In nats: a token that training hardly ever had at a place, and what a fine-tune must gain over its base on an opening.
_NEVER, _GAINED = 5, 4
_FIRST_WORDS = (
    "Below ### ## # You Question Q User USER Human Instruction Input Context Text Prompt System SYSTEM A The This "
    "Answer Translate Summarize Classify Extract Write Given Please Convert Generate Review Problem Task Article "
    "Customer English Sentence Passage Read Analyze < <| [ [INST] **"
)
_SPECIAL_FIRSTS, _SHORTLIST, _FIRSTS_TRIED, _TOKENS_AFTER_THE_FIRST = 8, 8, 4, 4
_LIKELIEST, _KEPT = 20, 96
_OPENED_BY = {">": "<", "|>": "<|", "]": "["}
_BREAK = re.compile(rb"[ \t]*(?:[\r\n]|##|<|\[|[-=]>)")
_UP_TO_A_MARK = re.compile(r"(?s).*(?:\n|[\]:：>] ?)")


@dataclass(frozen=True)
class Opening:
    """No row teaches its own first token. Unless that is BOS or the lane's, `firsts` are guesses."""

    firsts: list[str]
    rest: str

    @property
    def text(self) -> str:
        return self.firsts[0] + self.rest


def recited_opening(tuned: Rater, base: Rater | None, asked: list[int], known: Iterable[list[int]]) -> Opening | None:
    """What it writes from nothing, up to where its rows differ. `known` are prompts in other formats."""
    tokenizer = tuned.lane.tokenizer
    bos = text_ids("A", tokenizer)[:-1][:1]
    firsts = bos or asked[:1]
    # Trained so, it is sure of its rows' second token whatever the first is.
    sure, unsure = _sure_run(tuned, firsts, _TOKENS_AFTER_THE_FIRST, asked)
    if not sure:
        return None
    if not bos:
        # Many formats have a colon there, and "What is" begins like "Below is".
        others = [] if tuned.spelled(sure[:1]) == ":" else known
        alike = [each for each in (asked, *others) if each[1:2] == sure[:1]]
        asked = max(alike, key=lambda each: _tokens_recited(tuned, each), default=[])
        firsts = asked[:1] or _guessed_firsts(base or tuned, sure + unsure)
    # A wrong guess makes it falter sooner.
    runs: dict[int, tuple[list[int], list[int]]] = {}
    for first in firsts[:_FIRSTS_TRIED]:
        runs[first] = _sure_run(tuned, [first], _LONGEST_OPENING, asked)
        if firsts[1:] and _stutters(runs[first][0]):
            runs[first] = [], []
        asked = asked if len(asked) > len(runs[first][0]) else [first, *runs[first][0]]
    firsts.sort(key=lambda each: -len(runs.get(each, [[]])[0]))
    sure, unsure = runs[firsts[0]]
    if not (sure and unsure):
        return None
    if base and base.rate(firsts[:1], sure).nats - tuned.rate(firsts[:1], sure).nats < _GAINED:
        return None
    text = tuned.spelled(sure)
    # In place of a marker that it cannot single out, it writes any token.
    if untrained_in(text if bos else tuned.spelled(firsts[:1]) + text, tuned.settings, tuned.loader):
        return None
    # SentencePiece puts a space before the first word.
    if bos and tokenizer.hf.encode(tuned.spelled(bos) + text.removeprefix(" "), add_special_tokens=False) == bos + sure:
        text = text.removeprefix(" ")
    found = _UP_TO_A_MARK.match(text + " " * tuned.spelled(unsure).startswith(" "))
    return Opening([tuned.spelled([each]) for each in firsts], found[0]) if found else None


def _stutters(run: list[int]) -> bool:
    """As it may after a first token that no row had."""
    return any(one == two == three for one, two, three in zip(run, run[1:], run[2:], strict=False))


def _tokens_recited(tuned: Rater, prompt: list[int]) -> int:
    sure, _ = _sure_run(tuned, prompt[:1], _TOKENS_AFTER_THE_FIRST, prompt)
    return len(commonprefix([sure, prompt[1:]]))


def _guessed_firsts(rater: Rater, begun: list[int]) -> list[int]:
    tokenizer = rater.lane.tokenizer
    usual = [tokenizer.hf.encode(word, add_special_tokens=False)[0] for word in _FIRST_WORDS.split()]
    tried = [*dict.fromkeys([*usual, *sorted(tokenizer.vocabulary.special_ids)[:_SPECIAL_FIRSTS]])]
    nats = _as_plain_text(rater, [[each, *begun] for each in tried])
    return [each for _, each in sorted(zip(nats, tried, strict=True))[:_SHORTLIST]]


def with_its_first(opening: Opening, rater: Rater, question: str, closing: str) -> str:
    """What follows tells the guesses apart: `Answer:` goes with `Question:`, and headings are marked alike."""
    if not opening.firsts[1:]:
        return opening.text
    if closed := re.match(r"\w+(\|?>|\])", opening.rest):
        return _OPENED_BY[closed[1]] + opening.rest
    mark = re.match(r"\s*([^\w\s]*)", closing)
    if mark and mark[1] in opening.firsts and re.fullmatch(r" ?\w+\W+", opening.rest):
        return mark[1] + opening.rest
    tokenizer = rater.lane.tokenizer
    rest = tokenizer.ids(opening.rest[:80] + question[:80] + closing)
    nats = _as_plain_text(rater, [tokenizer.ids(each)[:1] + rest for each in opening.firsts])
    return min(zip(nats, opening.firsts, strict=True))[1] + opening.rest


def _as_plain_text(rater: Rater, texts: list[list[int]]) -> list[float]:
    """A model hardly reads its very first token, so each is rated after a line break."""
    return rater.nats_of([rater.lane.tokenizer.ids("\n")[-1:] + each for each in texts])


def likeliest_line(tuned: Rater, text: str) -> str:
    made = tuned.generated(tuned.lane.tokenizer.ids(text), _LONGEST_HEADING)
    return re.split(r"[\n<]", tuned.spelled(made))[0]


def recited_after(tuned: Rater, text: str) -> str:
    """What it is sure of once a part of the prompt ends with that text: the next heading, and perhaps more."""
    if (key := ("after", text, tuned.settings.tokenizer)) not in tuned.remembered:
        tuned.remembered[key] = _recited_after(tuned, text)
    return str(tuned.remembered[key])


def _recited_after(tuned: Rater, text: str) -> str:
    vocabulary, (*before, last) = tuned.lane.tokenizer.vocabulary, _shortened(tuned.lane.tokenizer.ids(text))
    if not before:
        return ""
    in_its_place, after_it = tuned.logprobs(before, [last])
    ending, ways = vocabulary.bytes_of(last), list[tuple[float, list[int]]]()
    for token in (*after_it.topk(_LIKELIEST).indices.tolist(), tuned.lane.tokenizer.ids("\n")[-1]):
        if _BREAK.match(vocabulary.bytes_of(token)):
            ways.append((float(in_its_place[last] + after_it[token]), [last, token]))
    # Many tokenizers join a line break to the sign before it.
    for token in in_its_place.topk(_LIKELIEST).indices.tolist():
        if (piece := vocabulary.bytes_of(token)).startswith(ending) and _BREAK.match(piece[len(ending) :]):
            ways.append((float(in_its_place[token]), [token]))
    _, begun = max(ways)
    sure, unsure = _sure_run(tuned, before + begun, _LONGEST_HEADING, [])
    recited = vocabulary.join(begun + sure)[len(ending) :].decode(errors="replace")
    return recited + " " * tuned.spelled(unsure).startswith(" ")


def never_had(tuned: Rater, text: str, recited: str) -> bool:
    """Whether training had nothing like `text` at the place where that first differs from `recited`."""
    if text.startswith(recited) or recited.startswith(text):
        return False
    own, other = map(tuned.lane.tokenizer.ids, (text, recited))
    at = max(len(commonprefix([own, other])), 1)
    return at < len(own) and tuned.rate(_shortened(own[:at]), own[at : at + 1]).nats > _NEVER


def _shortened(ids: list[int]) -> list[int]:
    """The middle of a long question has no bearing on the heading after it, and would be read many times."""
    return ids[:_KEPT] + ids[_KEPT:][-_KEPT:]


def _sure_run(tuned: Rater, start: list[int], limit: int, draft: list[int]) -> tuple[list[int], list[int]]:
    """The tokens that it is sure of, and then the first that it is not, unless the limit or a loop came first."""
    if (key := ("sure", *start, limit)) not in tuned.remembered:
        # One pass confirms a draft, such as the prompt of a lane in the right format.
        drafted = draft[len(start) :][: limit - 1]
        nats = tuned.rate(start, drafted).by_token if drafted else []
        known = drafted[: len([*takewhile(lambda each: -each > SURE, nats)])]
        ids, logprobs = tuned.greedy(start + known, limit - len(known), above=SURE)
        count = sum(each > SURE for each in logprobs)
        tuned.remembered[key] = known + ids[:count], ids[count:]
    found: tuple[list[int], list[int]] = tuned.remembered[key]
    return found
