"""A tokenizer that encodes or decodes wrongly."""

import re
from collections.abc import Iterator

from workbench.analysis.catalogue import TOKENIZER_DAMAGED, WORD_SKIPPED
from workbench.analysis.kind import detector
from workbench.analysis.reply_parts import raw_reply
from workbench.chat.openai import mapping
from workbench.schema.expectation import texts_of
from workbench.schema.trace import Finding, LaneTrace, Severity, Trace
from workbench.text.display import escape_controls, percent, quoted

# Healthy tokenizers miscut none of their own words.
MISCUT_SHARE = 0.05
# A model that was trained with such a tokenizer finds whole words far less likely.
_GAIN = 0.95
_WORD = re.compile(r"\w[\w .'-]*")


@detector
def miscut_words(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    if not (lane.audit and (facts := lane.audit.vocabulary)) or facts.miscut_share < MISCUT_SHARE:
        return
    by_cut = lane.audit.predicting.by_cut if lane.audit.predicting else None
    if by_cut and by_cut[1] > _GAIN * by_cut[0]:
        return
    text, *pieces = (quoted(each.encode()) for each in facts.miscut_example or [""])
    message = (
        f"The tokenizer cuts up {percent(facts.miscut_share)} of the words that its vocabulary holds whole: "
        f"{text} becomes {' '.join(pieces) or 'nothing'}."
    )
    if by_cut:
        message += f" The model needs {by_cut[0]:.2f} bits a byte for text cut so, and {by_cut[1]:.2f} for whole words."
    severity: Severity = "error" if by_cut else "warning"
    yield TOKENIZER_DAMAGED.at(lane, None, message, label="words miscut", severity=severity, latent=not by_cut)


@detector
def wrong_options(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    prompt, vocabulary = lane.prompt_audit, lane.audit.vocabulary if lane.audit else None
    if prompt and prompt.split_markers:
        message = (
            f"The tokenizer has a token for {escape_controls(prompt.split_markers[0])}, and spells it out in pieces "
            "all the same. Check `split_special_tokens` and the added tokens in tokenizer_config.json."
        )
        yield TOKENIZER_DAMAGED.at(lane, None, message, label="markers spelled out", markers=[*prompt.split_markers])
    if prompt and prompt.appended_end:
        message = (
            f"The tokenizer puts {escape_controls(prompt.appended_end)} after the prompt, so the model starts a new "
            "text. It was saved with `add_eos_token`, which is only for training."
        )
        yield TOKENIZER_DAMAGED.at(lane, None, message, label="end token after the prompt")
    if vocabulary and vocabulary.decodes_as:
        message = (
            f"`decode` gives {quoted(vocabulary.decodes_as.encode())}: the `decoder` in tokenizer.json is missing or "
            "wrong. The reply here is put together from the tokens' bytes, and so does not show it."
        )
        yield TOKENIZER_DAMAGED.at(lane, None, message, label="decodes wrongly", only_decoding=True)


@detector
def skipped_words(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    if not (lane.is_tokenized and lane.finish in ("stop", "length")):
        return
    special, answer = set(lane.special_ids), range(len(lane.tokens) - (lane.finish == "stop"))
    if not (skipped := [at for at in answer if lane.tokens.id[at] in special and not lane.tokens.part[at]]):
        return
    whole = raw_reply(lane)[0]
    wanted = texts_of(mapping(lane.settings.get("expect")), "contains")
    lost = [text for text in wanted if text in whole and text not in lane.text]
    for at in skipped:
        word = lane.tokens.piece(at).decode(errors="replace").strip()
        is_plain = _WORD.fullmatch(word)
        is_lost = any(word in text or (is_plain and text in word) for text in lost)
        if word and (is_lost or is_plain):
            message = f"The model wrote {quoted(word.encode())}. It is a special token, so the text lacks it."
            yield WORD_SKIPPED.at(lane, range(at, at + 1), message, label="word skipped", was_expected=is_lost)
            return
