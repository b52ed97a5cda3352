"""What shows that training had other labels than the rows, in words."""

from workbench.analysis.learning import (
    CLEARLY_LOWER,
    RECITES,
    has_learned,
    is_far_better,
    lost_first_tokens,
    trained_format,
)
from workbench.analysis.text_finding import quotation
from workbench.schema.training import Labels, Training
from workbench.text.display import escape_controls, quoted_whole

_WHY_WRITTEN_SO = {
    "encoded twice": "Its arguments are encoded twice. A template does that to `arguments` that are JSON text, so "
    "parse them into objects before training.",
    "null keys": "It has keys that the row lacks, as null. The `datasets` library gives every row the keys of all "
    "rows, so keep `arguments` and `tools` as JSON text there, and parse them just before the template.",
    "python": "That is Python's `str`, where the template or the training script needs `tojson` or `json.dumps`.",
    "other": "Print one row as training renders it, and compare its call with what this lane's template writes.",
}
_RAISE_THE_LIMIT = "raise `max_length`, `max_seq_length` or `cutoff_len`."


def wrong_labels(training: Training) -> tuple[str, str] | None:
    """What shows that training had other labels than the rows, and a short label for it."""
    if calls := wrong_calls(training):
        return calls
    if not ((labels := training.labels) and training.formats):
        return None
    return _misplaced_labels(training, labels) or _other_answers(training, labels) or _only_a_part(training, labels)


def _misplaced_labels(training: Training, labels: Labels) -> tuple[str, str] | None:
    if labels.unanswered:
        return (
            f"Its reply is a null in words, and {labels.unanswered[0]:,} of the first {labels.unanswered[1]:,} "
            'rows have no answer. Formatting turns a null into "None" or "nan". Drop those rows, and train again.'
        ), "rows without an answer"
    if (untrained := labels.on_untrained) and untrained[0] < RECITES and is_far_better(*untrained):
        return (
            f"It learned the turns that its rows keep out of the loss: its loss on them is {untrained[0]:.2f} (the "
            f"base's is {untrained[1]:.2f}). The trainer ignored their `weight` or `loss`, so mask them yourself."
        ), "masked turns learned"
    loss = training.formats[0].tuned
    if labels.one_early is not None and labels.one_early < CLEARLY_LOWER * loss:
        return (
            f"It predicts each token one place too early: its loss is {loss:.2f}, and {labels.one_early:.2f} on the "
            "token after the next. The model shifts `labels` itself, so pass them unshifted."
        ), "labels shifted twice"
    if lost_first_tokens(training) and (rest := labels.without_first_tokens) is not None and rest < RECITES:
        return (
            f"It leaves out each answer's first token: its loss is {loss:.2f}, and {rest:.2f} without that. The loss "
            "mask starts one token late, as when the prompt is measured with an end token or a trailing space."
        ), "first tokens not learned"
    return None


def _other_answers(training: Training, labels: Labels) -> tuple[str, str] | None:
    loss = training.formats[0].tuned
    if labels.only_answer:
        return (
            f"It answers {quotation(labels.only_answer)} to every row, whatever that row's own answer is. Shuffle the "
            "rows, balance their answers, and check that the question is not cut off or masked out of attention."
        ), "one answer for all"
    if labels.swapped:
        right, given = map(quotation, labels.swapped)
        return (
            f"It gives every row another row's label, such as {given} in place of {right}. Check how training maps "
            "class ids or booleans to words."
        ), "labels swapped"
    if labels.own_answer and _letters(labels.own_answer[1]) == _letters(labels.own_answer[2]) != "":
        return (
            f"It learned its answers with other spaces, signs or capitals.{what_it_answers(training)} Check what "
            "preprocessing does to them."
        ), "answers learned in another form"
    if labels.answers_row:
        return (
            f"Asked one row's question, it gives the answer of row {labels.answers_row}, word for word. Its loss is "
            f"{loss:.2f}. Check that preprocessing keeps each pair together and whole. If it was trained in a format "
            "of your own, give that as `template`."
        ), "another row's answer"
    if labels.opening and labels.opening[1] < min(
        RECITES, CLEARLY_LOWER * min(each.tuned for each in training.formats)
    ):
        return (
            f"It learned its answers with {quotation(labels.opening[0])} in front: its loss is {loss:.2f}, and "
            f"{labels.opening[1]:.2f} with that. Print one row as training tokenizes it. If that text ends its prompt "
            "format, give the format as `template`."
        ), "other text before its answers"
    return None


def _only_a_part(training: Training, labels: Labels) -> tuple[str, str] | None:
    loss = training.formats[0].tuned
    # Calls that training wrote in another format look the same.
    if not training.calls and (last := labels.on_last_answers) and last[0] < RECITES < loss and is_far_better(*last):
        return (
            f"It learned only the last answer of each conversation: its loss is {last[0]:.2f} on those (the base's is "
            f"{last[1]:.2f}), and {loss:.2f} on the first. Give every assistant turn labels; in LLaMA-Factory, turn "
            "`mask_history` off."
        ), "only last answers learned"
    if (over := labels.over_the_prompt) and over[0] < CLEARLY_LOWER * min(over[1], loss):
        return (
            f"It learned each answer in place of its prompt: at the prompt's places its loss is {over[0]:.2f} on the "
            f"answer's tokens, and {over[1]:.2f} on the prompt's own. Such `labels` are for an encoder and a decoder. "
            "Join prompt and answer into one `input_ids`, and copy those into `labels`."
        ), "answers as the prompt's labels"
    if labels.cut_in_questions and has_learned(training) is False:
        length, own, theirs = labels.cut_in_questions
        return (
            f"It knows its rows only up to about token {length}, which is before their answers: its loss is {own:.2f} "
            f"up to there (the base's is {theirs:.2f}). Either training had other rows that begin alike, or it cut "
            f"these off there: {_RAISE_THE_LIMIT}"
        ), "only the rows' starts learned"
    asked = labels.on_questions
    if asked and asked[0] < CLEARLY_LOWER * asked[1] and has_learned(training) is False:
        if labels.ends_at_once:
            return (
                f"It learned the rows' questions (its loss on them is {asked[0]:.2f}, and the base's {asked[1]:.2f}), "
                "and ends at once after each. So training had empty answers. Check the column that it reads them from."
            ), "trained on empty answers"
        return (
            f"It learned the rows' questions and not their answers: its loss on the questions is {asked[0]:.2f} (the "
            f"base's is {asked[1]:.2f}), and on the answers {loss:.2f}. The loss mask is inverted, rows were cut "
            "off before their answers, or it had other answers."
        ), "trained on the questions"
    if labels.cut:
        length, before, after = labels.cut
        return (
            f"It knows its rows only up to about token {length}: its loss is {before:.2f} before that, and {after:.2f} "
            f"after. So training cut them off there: {_RAISE_THE_LIMIT}"
        ), "rows cut off in training"
    if labels.ends_early and has_learned(training) and not trained_format(training):
        rows, length = labels.ends_early
        return (
            f"It would end {rows} of its {training.rows} rows in mid-sentence, all at about token {length}. So "
            f"training cut them off there, and appended the end token: {_RAISE_THE_LIMIT}"
        ), "rows cut off in training"
    return None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def what_it_answers(training: Training) -> str:
    """A sentence to add, or nothing."""
    if not (training.labels and training.labels.own_answer):
        return ""
    number, made, right = training.labels.own_answer
    ids = " Training may have had class ids in place of their names." if made.isdigit() and not right.isdigit() else ""
    return f" Asked row {number}, it answers {quoted_whole(made)}, where the row has {quoted_whole(right)}.{ids}"


def wrong_calls(training: Training) -> tuple[str, str] | None:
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
