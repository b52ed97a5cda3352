"""Phrases that several families share."""

from workbench.trace import LaneTrace

_STREAMERS = {
    "transformers": "TextStreamer",
    "incremental": "the incremental streamer",
    "strict": "the strict streamer",
    "per-token": "the per-token streamer",
}


def streamer_name(lane: LaneTrace) -> str:
    assumed = "streamer" in lane.assumed or not lane.settings.get("streamer")
    return _STREAMERS.get(lane.streamer, lane.streamer) + (" (assumed)" if assumed else "")
