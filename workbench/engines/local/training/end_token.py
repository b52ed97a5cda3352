"""Does the fine-tune end its turn where it should? And if not, what in its files says why?"""

import math
import re
from collections.abc import Sequence
from statistics import median, median_low, mode
from typing import Any

from workbench.analysis.learning import ENDS_AT_ALL
from workbench.analysis.markers import TURN_END
from workbench.checkpoints.finding import ADAPTER_WEIGHTS
from workbench.checkpoints.tensors import tensor_names
from workbench.engines.local.training.answers import EndRating, Rater
from workbench.engines.local.training.brought import own_settings
from workbench.engines.local.training.formats import Form, rated_rows
from workbench.engines.local.training.untrained import untrained_among
from workbench.schema.training import Ending, TrainingRow
from workbench.text.display import readable

_QUESTIONS = ("What is the capital of France?", "How many legs does a cat have?", "What colour is a ripe banana?")
_SPELLED_OUT, _SHORT_ANSWER, _PATIENCE = 10, 24, 256
_DRAWN = 1_024
_SENTENCE_END = re.compile(rb"(?:[.!?]|\xe3\x80\x82|\xef\xbc[\x81\x9f])[\"')]*$")
# An untrained token shares its probability with the others like it, so only a majority shows that it ends a turn.
_MAJORITY = 0.5


def at_the_rows(tuned: Rater, base: Rater | None, rows: Sequence[TrainingRow], form: Form) -> Ending | None:
    own, theirs = (
        [each.end for each in rated_rows(rater, rows, form) if each.end] if rater else [] for rater in (tuned, base)
    )
    if not own:
        return None
    ending, row = _ending(tuned, own, theirs, at_rows=True), rows[0]
    ending.is_untrained = is_untrained(tuned, tuned.lane.tokenizer.hf)
    if ending.probability < ENDS_AT_ALL:
        answered = tuned.prompt_ids(row.question, form.for_row(row), row) + rated_rows(tuned, [row], form)[0].answer
        ending.instead = other_end(tuned, tuned.generated(answered, _SPELLED_OUT))
    return ending


def other_end(tuned: Rater, made: list[int]) -> str | None:
    """The first end of a turn in these tokens that is no stop, be it one token or spelled out."""
    found = TURN_END.search(tuned.text_of(made))
    # `<|end|>` also closes reasoning.
    return found[0] if found and found[0] != "<|end|>" else None


def without_rows(tuned: Rater, base: Rater | None, reply: list[int], along: list[EndRating | None]) -> Ending | None:
    """A long answer has sentence ends at which it rightly goes on, so a short question decides."""
    vocabulary, prompt = tuned.lane.tokenizer.vocabulary, tuned.lane.batch.prompt_ids
    places = [
        at + 1 for at, token in enumerate(reply[: len(along) - 1]) if _SENTENCE_END.search(vocabulary.bytes_of(token))
    ]
    own = [rating for at in places if (rating := along[at])]
    enough = math.log(_MAJORITY if is_untrained(tuned, tuned.lane.tokenizer.hf) else ENDS_AT_ALL)
    if any(each.logprob >= enough for each in own):
        return _ending(tuned, own, [], at_rows=False)
    theirs: list[EndRating] = []
    if base:
        rows = base.logprobs(prompt, reply[: max(places, default=0)])
        theirs += filter(None, (base.end_at(rows[at]) for at in places))
    for question in _QUESTIONS:
        asked = tuned.prompt_ids(question, {})
        answer = _first_sentence((base or tuned).generated(asked, _SHORT_ANSWER), tuned)
        own += filter(None, [tuned.rate(asked, answer).end])
        theirs += filter(None, [base.rate(asked, answer).end if base else None])
        if own and own[-1].logprob >= enough:
            return _ending(tuned, own, theirs, at_rows=False)
    if not own:
        return None
    ending, answer = (
        _ending(tuned, own, theirs, at_rows=False),
        tuned.generated(tuned.prompt_ids(_QUESTIONS[0], {}), _PATIENCE),
    )
    ending.went_on = None if answer[-1] in tuned.ends else len(answer)
    ending.instead = other_end(tuned, reply) or other_end(tuned, answer)
    return ending


def along_the_reply(tuned: Rater, reply: list[int]) -> list[EndRating | None]:
    """In place of each token, and after the last."""
    return list(map(tuned.end_at, tuned.logprobs(tuned.lane.batch.prompt_ids, reply[:_DRAWN])))


def _ending(tuned: Rater, own: list[EndRating], theirs: list[EndRating], *, at_rows: bool) -> Ending:
    def probability(ratings: list[EndRating]) -> float:
        return float(f"{math.exp(median(each.logprob for each in ratings)):.3g}")

    return Ending(
        token=readable(tuned.lane.tokenizer.vocabulary.bytes_of(mode(each.token for each in own))),
        at_rows=at_rows,
        places=len(own),
        probability=probability(own),
        rank=median_low(each.rank for each in own),
        base_probability=probability(theirs) if theirs else None,
        base_rank=median_low(each.rank for each in theirs) if theirs else None,
    )


def _first_sentence(answer: list[int], rater: Rater) -> list[int]:
    """A base model that was never taught to stop has still answered by then."""
    pieces = list(map(rater.lane.tokenizer.vocabulary.bytes_of, answer))
    if answer[-1] in rater.ends:
        return answer[:-1]
    return answer[: next((at + 1 for at, piece in enumerate(pieces) if _SENTENCE_END.search(piece)), len(answer))]


def is_untrained(rater: Rater, hf: Any) -> bool:
    """Of the token that ends a turn."""
    return bool(untrained_among(rater.ends[:1], rater.settings, hf, rater.loader))


def likely_reasons(tuned: Rater, *, in_its_format: bool) -> list[str]:
    """In another format than the lane's, training had another end token."""
    settings, loader, end = tuned.lane.settings, tuned.loader, tuned.ends[0]
    hf = loader.tokenizer(settings.model_copy(update=own_settings(settings, loader))).hf
    saved = [
        name
        for each in loader.adapters(settings)
        for name in tensor_names(each.weights(ADAPTER_WEIGHTS, loader.on_progress))
    ]
    trains_the_head = not settings.adapters or any(re.search("lm_head|embed|wte", name) for name in saved)
    reasons = []
    if (
        not trains_the_head
        and hf.get_vocab().keys()
        - loader.tokenizer(settings.model_copy(update={"tokenizer": None})).hf.get_vocab().keys()
    ):
        reasons.append(
            "Its tokenizer has added tokens, and their embeddings were not saved. Put `embed_tokens` and `lm_head` in "
            "`modules_to_save`."
        )
    if in_its_format and is_untrained(tuned, hf):
        name = readable(tuned.lane.tokenizer.vocabulary.bytes_of(end))
        seen = f"never trained {name}: its embedding is the same as that of other unused ones"
        if not trains_the_head:
            reasons.append(
                f"The base model {seen}, so no LoRA can single it out. Train `embed_tokens` and `lm_head` too, or end "
                "turns with the base's own end token."
            )
        elif not settings.adapters:
            reasons.append(
                f"This model {seen}. So it is a base model, or it was fine-tuned without `embed_tokens` and `lm_head`."
            )
    # Many healthy fine-tunes pad so, and the reasons above are measured.
    if hf.pad_token_id in tuned.ends and not reasons:
        reasons.append(
            f"Its padding token is {hf.pad_token}, which also ends a turn, and collators leave padding out of the "
            "loss. Give it a padding token of its own."
        )
    return reasons
