"""Which of a lane's faults a script can see, and how. It has no detectors of its own."""

from dataclasses import dataclass

from workbench.analysis import catalogue as kinds
from workbench.analysis.kind import KINDS, Nature
from workbench.schema.trace import LaneTrace, Trace


@dataclass(frozen=True)
class Sought:
    nan: bool
    # Its code, where it is looked for.
    held_text: str | None
    split_character: bool
    # Codes, joined for printing: those that show as an exception, and those that come with the same reply.
    crash: str
    in_reply: str
    unchecked: str


def sought_in(trace: Trace, lane: LaneTrace) -> Sought:
    """A healthy lane is checked for what the others show directly, since that is the comparison."""
    faults = [each for each in trace.findings if each.severity != "note" and each.code in KINDS]
    own = [each for each in faults if each.lane == lane.name]
    codes = {each.code for each in own or faults}
    held = {kinds.TEXT_HELD_BACK.code, kinds.STREAM_BUFFERED.code}
    direct = {kinds.NONFINITE_LOGITS.code, kinds.SPLIT_CHARACTER.code, *held}
    hard_window = lane.prompt_audit is not None and lane.prompt_audit.window_is_hard
    has_reply = not lane.withheld and (any(lane.tokens.bytes) or lane.finish == "stop")
    crash, in_reply, unchecked = list[str](), list[str](), list[str]()
    for each in (finding for finding in own if finding.code not in direct):
        kind = KINDS[each.code]
        stops_the_load = each.severity == "error" and kind.proves and lane.finish == "error" and not len(lane.tokens)
        # A lane stops at the last learned position, where `generate` goes on and raises.
        passes_window = kind is kinds.CONTEXT_OVERFLOW and each.severity == "error" and hard_window
        if Nature.CRASH in kind.nature or stops_the_load or passes_window:
            crash.append(each.code)
        elif each.is_latent or kind.nature & (Nature.TIMING | Nature.TRANSPORT) or not has_reply:
            unchecked.append(each.code)
        else:
            in_reply.append(each.code)
    return Sought(
        kinds.NONFINITE_LOGITS.code in codes or not own,
        min(held & codes, default=None),
        kinds.SPLIT_CHARACTER.code in codes,
        *(", ".join(dict.fromkeys(group)) for group in (crash, in_reply, unchecked)),
    )
