"""Phrases that several families share."""

from workbench.schema.audit import LogitShift, Names
from workbench.schema.trace import LaneTrace
from workbench.text.display import counted, escape_controls

_STREAMERS = {
    "server": "the server",
    "transformers": "TextStreamer",
    "incremental": "the incremental streamer",
    "strict": "the strict streamer",
    "per-token": "the per-token streamer",
}


def streamer_name(lane: LaneTrace) -> str:
    assumed = lane.streamer == "transformers" and ("streamer" in lane.assumed or not lane.settings.get("streamer"))
    return _STREAMERS.get(lane.streamer, lane.streamer) + (" (assumed)" if assumed else "")


def listed(names: Names, joiner: str = "and") -> str:
    """Two names, and a count of the rest."""
    shown, rest = [escape_controls(name) for name in names.first[:2]], names.count - min(len(names.first), 2)
    return f"{', '.join(shown)} {joiner} {rest:,} more" if rest else f" {joiner} ".join(shown)


def and_more(count: int, noun: str) -> str:
    return f" The same goes for {counted(count, f'more {noun}')}." if count else ""


def logit_shift(shift: LogitShift) -> str:
    if shift.largest is None or shift.kl_nats is None:
        return "How far the adapter moves the logits cannot be told, because they are not finite."
    if shift.largest == 0:
        return "On this prompt the logits equal the base model's."
    return f"On this prompt the adapter moves the logits by up to {shift.largest:.3g} (KL {shift.kl_nats:.3g} nats)."
