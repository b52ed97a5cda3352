"""What a model makes of a reply that it did not write."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from workbench.checkpoints.loader import Loader
from workbench.checkpoints.tokenizer import Tokenizer
from workbench.engines.events import TokenStats
from workbench.engines.lane_record import blank_lane
from workbench.engines.local import probes
from workbench.engines.local.chunks import forward_in_chunks
from workbench.engines.local.decode import token_made
from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.setup import audit_lane, own_model
from workbench.engines.recorder import Recorder
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace
from workbench.text import utf8

# Rows of logits held at once. Each is as wide as the vocabulary.
_SCORED_AT_ONCE = 256


def score_reply(settings: Settings, reply: LaneTrace, prompt_ids: list[int] | None, loader: Loader) -> LaneTrace:
    header = blank_lane(reply.name, settings)
    lane = audit_lane(header, settings, loader, 0, prompt_ids)
    vocabulary, model = lane.tokenizer.vocabulary, own_model(lane, loader)
    lane.limits.check_prompt()
    rows = len(model.get_input_embeddings().weight)
    ids = list(takewhile(lambda token: token < rows, _own_ids(reply, lane.tokenizer)))
    ids = [token for index, token in enumerate(ids) if lane.limits.allows(index)]
    stats = _stats(model, lane.batch, ids, _SCORED_AT_ONCE, loader.on_progress)
    if any(each.entropy is None for each in stats):
        # Attention spreads a NaN to the positions before it in the same call.
        stats = _stats(model, lane.batch, ids, 1, loader.on_progress)
    recorder = Recorder(header, releases_words=False)
    for token, each in zip(ids, stats, strict=True):
        recorder.add(token_made(header.name, token, each, vocabulary))
    header.forced, header.finish = len(ids), "stop"
    return header


def _own_ids(reply: LaneTrace, tokenizer: Tokenizer) -> Iterator[int]:
    """The reply's own tokens wherever this vocabulary has them. The text between is tokenized afresh."""
    vocabulary, unmatched = tokenizer.vocabulary, b""
    for token, piece in zip(reply.tokens.id, map(bytes.fromhex, reply.tokens.bytes), strict=True):
        same = token if token is not None and vocabulary.pieces.get(token) == piece else vocabulary.ids.get(piece)
        if same is not None and piece and not unmatched:
            yield same
        elif utf8.is_whole(unmatched := unmatched + piece):
            yield from tokenizer.ids(unmatched.decode()) if unmatched else ()
            unmatched = b""


def _stats(model: Any, batch: Batch, ids: list[int], at_once: int, on_progress: OnProgress) -> list[TokenStats]:
    first, stats = len(batch.rows[0]) - 1, list[TokenStats]()
    cuts = range(first + at_once, first + len(ids), at_once)
    for positions, logits in forward_in_chunks(model, batch, ids[:-1], cuts, logits_from=first) if ids else ():
        if positions.stop > first:
            stats += [probes.read(row.float(), token) for row, token in zip(logits, ids[len(stats) :], strict=False)]
        on_progress(Progress("Scoring the reply", len(stats) / len(ids)))
    return stats
