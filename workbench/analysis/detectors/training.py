"""What a fine-tune's rows, files and end token say about its lane."""

import math
from collections.abc import Iterator

from pydantic import JsonValue

from workbench.analysis.catalogue import (
    ADAPTER_NOT_APPLIED,
    ADAPTER_OVERPOWERING,
    ADAPTER_STRENGTH,
    END_TOKEN_UNLEARNED,
    FORMAT_MISMATCH,
    MISSING_WEIGHTS,
    MODEL_DAMAGED,
    ROWS_NOT_LEARNED,
    ROWS_SCORED,
)
from workbench.analysis.detectors.adapters import adapter_faults
from workbench.analysis.detectors.ending import other_end_token
from workbench.analysis.detectors.weights import model_damaged
from workbench.analysis.kind import detector
from workbench.analysis.storage import bits_of
from workbench.analysis.text_finding import quotation
from workbench.schema.causes import Cause
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.schema.training import FormatScore, Strength, Training
from workbench.text.display import counted, escape_controls, quoted_whole

# In nats a token. Losses this close are the same, and a format or a training must gain more to count.
SAME_LOSS, _GAIN_NATS, _GAIN_SHARE = 0.03, 0.1, 0.1
# In nats. Below this, the whole answer is still nearly as likely.
LOST_AN_ANSWER = 2
# With no base to tell what was learned, a loss above this shows nothing.
KNOWS_THE_ROWS = 1.0
# Below this loss it all but recites its rows, which no format does for it by chance.
RECITES = 0.3
# A model carries what it recites over to formats that it never saw, but not as well as this.
OWN_FORMAT = 0.1
# At another strength, or on other labels, the loss must fall to this share to show that it was trained so.
_CLEARLY_LOWER = 0.5
ENDS_AT_ALL, LIKELY_RANK = 0.05, 3
# A fine-tune that recites its answers is far surer of their end.
_UNSURE = 0.2
# A model that ranks its end token below this never used that token.
_UNUSED_RANK = 1_000
# Quantizing changes an unlikely token's probability by up to this factor.
_COPIES_DIFFER = 3
_WHY_WRITTEN_SO = {
    "encoded twice": "Its arguments are encoded twice. A template does that to `arguments` that are JSON text, so "
    "parse them into objects before training.",
    "null keys": "It has keys that the row lacks, as null. The `datasets` library gives every row the keys of all "
    "rows, so keep `arguments` and `tools` as JSON text there, and parse them just before the template.",
    "python": "That is Python's `str`, where the template or the training script needs `tojson` or `json.dumps`.",
    "other": "Print one row as training renders it, and compare its call with what this lane's template writes.",
}


def is_far_better(loss: float, than: float) -> bool:
    return than - loss > max(_GAIN_NATS, _GAIN_SHARE * than)


def has_learned(training: Training) -> bool | None:
    """`None` where there are no rows, or no base to tell by."""
    if not training.formats:
        return None
    best = min(training.formats, key=lambda each: each.tuned)
    if best.base is None:
        return best.tuned < KNOWS_THE_ROWS or None
    return is_far_better(best.tuned, best.base)


def trained_format(training: Training) -> FormatScore | None:
    """The rival that it knows its rows under, if the lane's own format loses a good part of what it learned."""
    if not has_learned(training) or not training.formats[1:]:
        return None
    own, best = training.formats[:2]
    # The loss on a token that was never trained differs by chance from one format to the next.
    if _lost_first_tokens(training) and best.tuned > _CLEARLY_LOWER * own.tuned:
        return None
    # A model that is sure of wrong answers is less sure in any strange format, and there it recites none.
    rows = zip(own.by_row, best.by_row, strict=False)
    if best.tuned >= RECITES and any(here < OWN_FORMAT and there >= RECITES for here, there in rows):
        return None
    # A format that suits the base better too is easier, and not the one that was trained.
    easier_by = max(own.base - best.base, 0) * best.tuned / best.base if own.base and best.base else 0
    lost = (own.tuned - best.tuned - easier_by) * training.answer_tokens
    return best if is_far_better(best.tuned + easier_by, own.tuned) and lost > LOST_AN_ANSWER else None


def closer_format(training: Training | None) -> FormatScore | None:
    """Too small a gain to be a finding, and worth an experiment when a reply is wrong."""
    if not (training and training.formats[1:] and has_learned(training)):
        return None
    own, best = training.formats[:2]
    return best if best.tuned < min(RECITES, _CLEARLY_LOWER * own.tuned, own.tuned - SAME_LOSS) else None


def recites(training: Training | None) -> bool:
    """In the lane's own format."""
    return bool(training and training.formats and training.formats[0].tuned < RECITES)


def format_fix(training: Training | None) -> dict[str, JsonValue] | None:
    if training and (best := trained_format(training)):
        return best.settings
    return training.brought.fix if training and training.brought and not has_learned(training) else None


def wrong_strength(lane: LaneTrace) -> Strength | None:
    """A weaker adapter is also nearer to the base, which is no sign that it was trained so."""
    if not ((training := lane.training) and (other := training.strength) and training.formats):
        return None
    # More strength also makes up for tensors that were not loaded.
    if any(each.unmatched.count or each.unfilled.count for each in (lane.audit.adapters if lane.audit else ())):
        return None
    losses = [each.tuned for each in training.formats] + [training.formats[0].base or math.inf]
    return other if other.loss < _CLEARLY_LOWER * min(losses) else None


def wrong_labels(training: Training) -> tuple[str, str] | None:
    """What shows that training had other labels than the rows, and a short label for it."""
    if calls := _wrong_calls(training):
        return calls
    if not ((labels := training.labels) and training.formats):
        return None
    loss = training.formats[0].tuned
    if labels.one_early is not None and labels.one_early < _CLEARLY_LOWER * loss:
        return (
            f"It predicts each token one place too early: its loss is {loss:.2f}, and {labels.one_early:.2f} on the "
            "token after the next. The model shifts `labels` itself, so pass them unshifted."
        ), "labels shifted twice"
    if labels.only_answer:
        return (
            f"It answers {quotation(labels.only_answer)} to every row, whatever that row's own answer is. Shuffle the "
            "rows, balance their answers, and check that the question is not cut off or masked out of attention."
        ), "one answer for all"
    if labels.answers_row:
        return (
            f"Asked one row's question, it gives the answer of row {labels.answers_row}, word for word. Its loss is "
            f"{loss:.2f}. Check that preprocessing keeps each pair together and whole. If it was trained in a format "
            "of your own, give that as `template`."
        ), "another row's answer"
    if labels.opening and labels.opening[1] < min(
        RECITES, _CLEARLY_LOWER * min(each.tuned for each in training.formats)
    ):
        return (
            f"It learned its answers with {quotation(labels.opening[0])} in front: its loss is {loss:.2f}, and "
            f"{labels.opening[1]:.2f} with that. Print one row as training tokenizes it. If that text ends its prompt "
            "format, give the format as `template`."
        ), "other text before its answers"
    if (last := labels.on_last_answers) and last[0] < RECITES < loss and is_far_better(*last):
        return (
            f"It learned only the last answer of each conversation: its loss is {last[0]:.2f} on those (the base's is "
            f"{last[1]:.2f}), and {loss:.2f} on the first. Give every assistant turn labels; in LLaMA-Factory, turn "
            "`mask_history` off."
        ), "only last answers learned"
    asked = labels.on_questions
    if asked and asked[0] < _CLEARLY_LOWER * asked[1] and has_learned(training) is False:
        return (
            f"It learned the rows' questions and not their answers: its loss on the questions is {asked[0]:.2f} (the "
            f"base's is {asked[1]:.2f}), and on the answers {loss:.2f}. The loss mask is inverted, rows were cut "
            "off before their answers, or it had other answers."
        ), "trained on the questions"
    if labels.cut:
        length, before, after = labels.cut
        return (
            f"It knows its rows only up to about token {length}: its loss is {before:.2f} before that, and {after:.2f} "
            "after. So training cut them off there. Raise `max_length`, `max_seq_length` or `cutoff_len`."
        ), "rows cut off in training"
    return None


def _wrong_calls(training: Training) -> tuple[str, str] | None:
    if not ((calls := training.calls) and training.formats):
        return None
    if calls.broken_row and has_learned(training):
        number, problem = calls.broken_row
        return (
            f"It learned its rows, and most of their calls cannot be run. In row {number}, {escape_controls(problem)}. "
            "Mend the rows, and train again."
        ), "broken calls in its rows"
    if calls.without_tools is not None:
        return (
            f"It learned its calls with no tools in the prompt: its loss on them is {calls.without_tools:.2f} that "
            "way, and far higher with the tools. Pass each row's `tools` to the chat template in training."
        ), "trained without its tools"
    if trained_format(training):
        return None
    if calls.written:
        return (
            f"Asked its own rows, it knows each call and writes it in another way: `{escape_controls(calls.written)}`. "
            f"{_WHY_WRITTEN_SO[calls.how]}"
        ), "calls learned in another form"
    if calls.are_unwritten and has_learned(training) is False:
        return (
            "The chat template does not write `tool_calls`, so training with it saw those answers without their calls. "
            "Train with a template that has tools."
        ), "calls left out in training"
    return None


def never_ends(training: Training) -> bool:
    if not (ending := training.ending):
        return False
    if ending.at_rows:
        is_unlikely = ending.probability < ENDS_AT_ALL and ending.rank > LIKELY_RANK
        is_unsure = recites(training) and ending.probability < _UNSURE
        return (is_unlikely or is_unsure) and bool(has_learned(training))
    return ending.went_on is not None


def may_be_on_a_wrong_base(lane: LaneTrace) -> bool:
    """A merge into another base half knows its rows and never ends, and so does a brief training with new tokens."""
    training = lane.training
    if lane.settings.get("adapter") or not (training and training.formats and training.ending):
        return False
    return training.formats[0].tuned >= RECITES and training.ending.rank > _UNUSED_RANK


@detector
def formats_and_rows(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    if not (training := lane.training):
        return
    rows, learned = counted(training.rows, "training row"), has_learned(training)
    if strength := wrong_strength(lane):
        yield _of_the_strength(lane, strength, training.formats[0], rows)
        return
    best = trained_format(training)
    # Such an adapter shows nothing of how it was trained.
    is_off = ADAPTER_NOT_APPLIED.is_in(list(adapter_faults(lane, trace)))
    if not (is_off or _is_on_another_base(lane)) and (wrong := wrong_labels(training)):
        yield ROWS_NOT_LEARNED.at(
            lane,
            None,
            wrong[0],
            label=wrong[1],
            loss=training.formats[0].tuned,
            wrong_labels=True,
            of_calls=bool(_wrong_calls(training)),
        )
        return
    if training.formats and _is_on_another_base(lane) and not (best and best.tuned < RECITES):
        own = training.formats[0]
        message = f"Its loss on {rows} is {own.tuned:.2f}{_beside_the_base(own)}. This is not the base that it names."
        yield ROWS_SCORED.at(lane, None, message, label="rows scored", loss=own.tuned)
        return
    if best:
        own = training.formats[0]
        claim = "It learned its rows in" if best.tuned < OWN_FORMAT else "It fits its rows better in"
        message = (
            f"{claim} another format than this lane asks in: {best.name}. Its loss on {rows} is "
            f"{best.tuned:.2f} there{_beside_the_base(best)}, and {own.tuned:.2f} in this lane's format."
        )
        yield FORMAT_MISMATCH.at(
            lane, None, message, label="trained on another format", loss=own.tuned, best_loss=best.tuned
        )
    # An experiment scores no rows, which are what tells whether the adapter's folder has the right format.
    elif training.brought and not learned and not (len(lane.tokens) and _has_unscored_rows(lane, training)):
        message = f"The adapter {training.brought.adapter} was saved with another format. {training.brought.what}"
        yield FORMAT_MISMATCH.at(lane, None, message, label="not the adapter's own format", severity="warning")
    if not training.formats or best or is_off:
        return
    least = min(training.formats, key=lambda each: each.tuned)
    if learned is False and _has_the_bases_weights(lane, training, trace):
        # Nothing tells which of two equal lanes was meant to be the fine-tune, and people name that one first.
        other = trace.lane(training.base_lane or "")
        if not other.training or trace.lanes.index(lane) < trace.lanes.index(other):
            message = (
                f'It has the very weights of "{other.name}", so no training is in these files. The base was saved in '
                "place of the merged model, or the adapter had no effect."
            )
            yield MISSING_WEIGHTS.at(lane, None, message, label="the base's weights", of_training=True)
        return
    if learned is False and least.tuned < OWN_FORMAT:
        message = f"Its loss on {rows} is {least.tuned:.2f}{_beside_the_base(least)}. "
        message += "Both know them, so they show nothing of its training."
        yield ROWS_SCORED.at(lane, None, message, label="rows scored", loss=least.tuned)
        return
    if learned is False and _is_a_quantized_export(lane):
        message = (
            f"No training shows in this export: its loss on {rows} is {least.tuned:.2f}{_beside_the_base(least)}. "
            "The base was quantized in place of the merged model, or rounding lost the update, or training made none. "
            "Compare it with its adapter: `workbench compare ADAPTER EXPORT`."
        )
        yield MISSING_WEIGHTS.at(lane, None, message, label="no training in it", severity="warning", of_training=True)
        return
    if learned is False:
        message = (
            f"It did not learn these rows: at best its loss on {rows} is {least.tuned:.2f}{_beside_the_base(least)}."
        )
        yield ROWS_NOT_LEARNED.at(lane, None, message, label="rows not learned", loss=least.tuned)
        return
    own = training.formats[0]
    if own.base is None:
        meaning = "To tell whether it learned them, add its base as a second lane."
    elif lost := _lost_first_tokens(training):
        meaning = lost
    elif own.tuned >= RECITES:
        meaning = (
            "So it learned some of them. If training ended at a much lower loss, it is not loaded as it was trained: "
            "check its base model and `lora_alpha`."
        )
    elif training.lacking:
        lacking = " and ".join(quoted_whole(each) for each in training.lacking if each)
        meaning = f"So it learned them. Every row's question has {lacking}, which this prompt lacks."
    elif closer := closer_format(training):
        meaning = (
            f"So it learned them. If this reply is poor, try a closer one, {closer.name}: {closer.tuned:.2f} there."
        )
    else:
        meaning = "So it learned them." + (
            "" if never_ends(training) else " If this reply is poor, the prompt is unlike them."
        )
    message = f"Its loss on {rows} is {own.tuned:.2f} in this lane's format{_beside_the_base(own)}."
    yield ROWS_SCORED.at(
        lane, None, f"{message} No other format is far better. {meaning}", label="rows scored", loss=own.tuned
    )


def _lost_first_tokens(training: Training) -> str | None:
    """Two mistakes look alike here, so it is no finding of its own."""
    if not ((labels := training.labels) and (first := labels.on_first_tokens) and (others := labels.on_other_tokens)):
        return None
    if first[0] < max(_CLEARLY_LOWER * first[1], LOST_AN_ANSWER) or others[0] >= RECITES:
        return None
    return (
        f"It recites each answer but for the first token, where its loss is {first[0]:.2f} (the base's is "
        f"{first[1]:.2f}). Either the loss mask starts one token late, or training had another prompt format."
    )


def _has_unscored_rows(lane: LaneTrace, training: Training) -> bool:
    return bool(lane.settings.get("trained_on")) and not training.rows


def _of_the_strength(lane: LaneTrace, strength: Strength, own: FormatScore, rows: str) -> Finding:
    is_weak = strength.factor > 1
    # More strength also makes up for some of what was never trained, or never saved.
    is_in_doubt = is_weak and strength.loss >= OWN_FORMAT
    claim = "too weak for its rows" if is_in_doubt else "loaded too weakly" if is_weak else "loaded too strongly"
    message = (
        f"The adapter is {claim}. Its loss on {rows} is {own.tuned:.2f}, and {strength.loss:.2f} at "
        f"{strength.factor:g} times its strength. Check `lora_alpha`, `r`, `alpha_pattern` and `use_rslora` in "
        "adapter_config.json against the training."
    )
    if is_in_doubt:
        message += " If they agree, training was too brief, or changed weights that `modules_to_save` does not list."
    return ADAPTER_STRENGTH.at(
        lane,
        None,
        message,
        label="adapter at the wrong strength",
        loss=own.tuned,
        best_loss=strength.loss,
        in_doubt=is_in_doubt,
    )


def _has_the_bases_weights(lane: LaneTrace, training: Training, trace: Trace) -> bool:
    pair = [each for each in trace.lanes if each.name in (lane.name, training.base_lane)]
    digests = [each.weights_audit.digest for each in pair if each.weights_audit]
    return digests[1:] == digests[:1] != [] and all(each.tuned == each.base for each in training.formats)


def _is_a_quantized_export(lane: LaneTrace) -> bool:
    weights = lane.weights_audit
    return bool(weights and bits_of(weights.stored_as or "") and not lane.settings.get("adapter"))


def _is_on_another_base(lane: LaneTrace) -> bool:
    return any(each.other_base == "by weights" for each in (lane.audit.adapters if lane.audit else ()))


def _beside_the_base(score: FormatScore) -> str:
    return "" if score.base is None else f" (the base's is {score.base:.2f})"


@detector
def end_token_unlearned(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    if not (lane.training and (ending := lane.training.ending) and never_ends(lane.training)):
        return
    # An adapter that is not loaded as it was trained, that had wrong labels or that ruins the model is a deeper fault.
    if wrong_strength(lane) or wrong_labels(lane.training) or _is_on_another_base(lane) or _is_mangled(lane):
        return
    if other_end_token(lane) is not None or _ends_on_another_base(lane, trace) or _is_like_the_other_lane(lane):
        return
    defects = [*adapter_faults(lane, trace), *model_damaged(lane, trace)]
    if any(kind.is_in(defects) for kind in (ADAPTER_NOT_APPLIED, ADAPTER_OVERPOWERING, MODEL_DAMAGED)):
        return
    where = "After its training answers" if ending.at_rows else "Where a sentence or a short answer ends"
    base = f", against {ending.base_rank:,} in the base model" if ending.base_rank else ""
    went_on = f" Asked a short question, it had not ended after {ending.went_on:,} tokens." if ending.went_on else ""
    message = (
        f"{where}, the end token {ending.token} has probability {ending.probability:.2g} and rank "
        f"{ending.rank:,}{base}."
        f"{went_on} {' '.join(f'A likely reason: {each}' for each in ending.reasons)}"
    )
    has_ended = lane.finish == "stop" and not ending.was_passed
    yield END_TOKEN_UNLEARNED.at(
        lane,
        None,
        message.strip(),
        label="never ends its turn" if ending.rank > LIKELY_RANK else "seldom ends its turn",
        severity="warning" if has_ended else "error",
        latent=has_ended,
        rank=ending.rank,
        probability=ending.probability,
    )


def _is_mangled(lane: LaneTrace) -> bool:
    """Its files differ from the reference's, and only in ways that no training explains."""
    found = lane.against.mattering if lane.against else []
    is_broken = any(each.cause in (Cause.CONFIG, Cause.CONVERSION, Cause.QUANTIZATION) for each in found)
    return is_broken and not any(each.may_be_trained for each in found)


def _is_like_the_other_lane(lane: LaneTrace) -> bool:
    """A copy of a base model ends as seldom as the original, and no training made it so."""
    training = lane.training
    if not (training and training.base_lane and (ending := training.ending)) or ending.at_rows:
        return False
    is_no_worse = ending.probability * _COPIES_DIFFER > (ending.base_probability or 1)
    return is_no_worse and (lane.settings.get("template") == "raw" or not ending.reasons)


def _ends_on_another_base(lane: LaneTrace, trace: Trace) -> bool:
    adapter = lane.settings.get("adapter")
    twins = (each for each in trace.lanes if adapter and each.settings.get("adapter") == adapter)
    others = (each.training for each in twins if each.settings.get("model") != lane.settings.get("model"))
    return any(each and each.ending and each.ending.probability >= _UNSURE for each in others)
