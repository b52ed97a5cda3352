"""Bytes that never form a character, and characters that take several tokens."""

from collections.abc import Iterator
from typing import Any

from workbench.analysis.catalogue import INVALID_UTF8, SPLIT_CHARACTER, TRUNCATED_CHARACTER, UNKNOWN_TOKEN_ID
from workbench.analysis.kind import detector
from workbench.analysis.spans import merged
from workbench.analysis.wording import and_more, streamer_name
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text import utf8
from workbench.text.display import counted, quoted, token_span

# Bad bytes this close together are one garbled passage.
_SAME_PASSAGE_GAP = 8


@detector
def characters(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    found = utf8.scan(lane.reply_bytes())
    for span in merged((stretch.tokens for stretch in found.invalid), _SAME_PASSAGE_GAP):
        yield _invalid(lane, span, [stretch for stretch in found.invalid if stretch.tokens.start in span])
    if found.unfinished and lane.finish in ("stop", "length"):
        yield _truncated(lane, found.unfinished)
    if found.split and not (lane.server and lane.server.invalid_frames):
        yield _split(lane, found)


def _error(stretch: utf8.Stretch) -> str:
    return f"can't decode byte {stretch.data[0]:#04x}: {stretch.reason}"


def _label(stretch: utf8.Stretch) -> str:
    return f"{stretch.data[0]:#04x} at token {stretch.tokens.start}"


def _evidence(stretch: utf8.Stretch) -> dict[str, Any]:
    return {"byte": f"{stretch.data[0]:#04x}", "reason": stretch.reason}


def _invalid(lane: LaneTrace, span: range, stretches: list[utf8.Stretch]) -> Finding:
    first = stretches[0]
    more = and_more(len(stretches) - 1, "place")
    message = (
        f"The bytes ‹{first.data.hex(' ')}› at {token_span(first.tokens)} never form a character. A strict "
        f'decoder raises "{_error(first)}", and a lenient one shows U+FFFD.{more}'
    )
    return INVALID_UTF8.at(
        lane, span, message, label=_label(first), severity=None, places=len(stretches), **_evidence(first)
    )


def _truncated(lane: LaneTrace, stretch: utf8.Stretch) -> Finding:
    how = "The token limit cut the reply" if lane.finish == "length" else "The reply ends"
    return TRUNCATED_CHARACTER.at(
        lane,
        stretch.tokens,
        f'{how} inside a character, after ‹{stretch.data.hex(" ")}›. A strict decoder raises "{_error(stretch)}".',
        label="ends inside a character",
        severity="warning" if lane.finish == "length" and lane.streamer != "strict" else "error",
        **_evidence(stretch),
    )


def _split(lane: LaneTrace, found: utf8.Utf8Scan) -> Finding:
    first, others = found.split[0], len(found.split) - 1
    raised_before = bool(found.invalid) and found.invalid[0].tokens.start <= first.tokens.start
    raises = f'raises at token {first.tokens.start}: "{_error(first)}"'
    name = streamer_name(lane)
    if lane.streamer == "strict" and raised_before:
        effect = "The strict streamer has already raised by then, on invalid bytes."
    elif lane.streamer == "strict":
        effect = f"The strict streamer {raises}."
    elif lane.streamer == "per-token":
        effect = f"The per-token streamer shows U+FFFD in its place; a strict decoder {raises}."
    else:
        effect = f"That is normal, and {name} copes; a decoder that is strict after each token {raises}."
    more = f" {counted(others, 'more character')} {'is' if others == 1 else 'are'} split." if others else ""
    return SPLIT_CHARACTER.at(
        lane,
        first.tokens,
        f"{quoted(first.data)} spans {token_span(first.tokens)}. {effect}{more}",
        label=_label(first),
        severity="error" if lane.streamer in ("strict", "per-token") else "note",
        characters=len(found.split),
        streamer=lane.streamer,
        **_evidence(first),
    )


@detector
def unknown_token_id(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    tokens = lane.tokens
    if "" not in tokens.bytes or not lane.has_vocabulary_bytes:
        return
    unknown = [
        index
        for index, (token, data) in enumerate(zip(tokens.id, tokens.bytes, strict=True))
        if token is not None and not data and token not in lane.special_ids
    ]
    for span in merged((range(index, index + 1) for index in unknown), _SAME_PASSAGE_GAP):
        token, count = tokens.id[span.start], sum(index in span for index in unknown)
        message = f"Token {span.start} is id {token}, which the tokenizer has no text for." + and_more(
            count - 1, "token"
        )
        yield UNKNOWN_TOKEN_ID.at(lane, span, message, label=f"unknown id {token}", token=token, count=count)
