"""What a model makes of a reply that it did not write."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import accumulate, takewhile
from typing import Any

import torch

from workbench.checkpoints.adapters import base_of, virtual_tokens
from workbench.checkpoints.cloning import clone_sharing_weights
from workbench.checkpoints.loader import Loader
from workbench.checkpoints.models import find_layers
from workbench.checkpoints.tokenizer import Tokenizer
from workbench.engines.events import TokenStats
from workbench.engines.interface import Planted
from workbench.engines.lane_record import blank_lane
from workbench.engines.local import probes
from workbench.engines.local.chunks import forward_in_chunks
from workbench.engines.local.decode import token_made
from workbench.engines.local.model_limits import find_limits
from workbench.engines.local.planting import plant
from workbench.engines.local.prompt_ids import Batch
from workbench.engines.local.setup import lane_batch
from workbench.engines.recorder import Recorder
from workbench.schema.errors import WorkbenchError
from workbench.schema.progress import OnProgress, Progress
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace
from workbench.text import utf8
from workbench.text.vocabulary import Vocabulary

# Rows of logits held at once. Each is as wide as the vocabulary.
_SCORED_AT_ONCE = 256
_LAYER_POSITIONS = 16


@dataclass
class Scored:
    """With `keep`, also the first whole distributions, and each layer's output at the last positions."""

    lane: LaneTrace
    rows: list[torch.Tensor] = field(default_factory=list)
    layers: dict[str, torch.Tensor] = field(default_factory=dict)

    def kl_to(self, other: "Scored") -> float | None:
        """The mean divergence in nats. `None` unless both read the same tokens."""
        if not self.rows or self.lane.tokens.id != other.lane.tokens.id:
            return None
        width = min(len(self.rows[0]), len(other.rows[0]))
        own, theirs = (torch.stack(each.rows)[:, :width].log_softmax(-1) for each in (self, other))
        divergence = float((own.exp() * (own - theirs)).nan_to_num(posinf=0).sum(-1).mean())
        return abs(divergence)

    def layer_errors(self, other: "Scored") -> dict[str, float]:
        """The median over the positions, since a few have values far above the rest."""
        pairs = zip(self.layers.items(), other.layers.values(), strict=False)
        return {
            name: float(((own - theirs).norm(dim=-1) / own.norm(dim=-1)).nan_to_num(1, 1, 1).median())
            for (name, own), theirs in pairs
            if own.shape == theirs.shape
        }


def score_reply(
    settings: Settings, reply: LaneTrace, planted: Planted, loader: Loader, *, keep: bool = False
) -> Scored:
    """The scored lane also lists each alternative of the reply, so that the two can be compared on those."""
    settings = planted.applied_to(settings).model_copy(update=dict.fromkeys(("force", "prefix", "mode")))
    options, tokenizer = loader.options(settings), loader.tokenizer(settings)
    batch = lane_batch(settings, tokenizer, loader, planted.prompt_ids)
    if planted.prompt_ids not in (None, batch.prompt_ids):
        raise WorkbenchError("A prompt with an image takes its tokens from the image's processor.")
    model = clone_sharing_weights(loader.model(settings, options))
    limits = find_limits(base_of(model), batch, virtual_tokens(loader.adapters(settings)))
    limits.check_prompt()
    ids = list(takewhile(lambda token: token < limits.embedding_rows, _own_ids(reply, tokenizer)))
    ids = [token for index, token in enumerate(ids) if limits.allows(index)]
    scored, wanted = Scored(blank_lane(reply.name, settings)), _alternatives(reply, ids, tokenizer.vocabulary)
    with ExitStack() as undo:
        plant(model, planted, loader, undo)
        for name, layer in find_layers(base_of(model)).items() if keep else ():
            undo.callback(layer.register_forward_hook(_keeping(scored.layers, name)).remove)
        for at_once in (_SCORED_AT_ONCE, 1):
            stats, scored.rows = [], []
            for index, row in enumerate(_logits(model, batch, ids, at_once, loader.on_progress)):
                row[planted.vocabulary_rows or len(row) :] = -math.inf
                stats.append(_with_alternatives(probes.read(row, ids[index]), row, wanted[index]))
                scored.rows += [row.cpu()] if keep and index < _SCORED_AT_ONCE else []
            # Attention spreads a NaN to the positions before it in the same call.
            if all(each.entropy is not None for each in stats) or len(ids) > _SCORED_AT_ONCE:
                break
    unspelled = _unspelled(reply, tokenizer.vocabulary)
    recorder = Recorder(lane := scored.lane, releases_words=False)
    for token, each in zip(ids, stats, strict=True):
        made = token_made(lane.name, token, each, tokenizer.vocabulary)
        recorder.add(replace(made, data=b"") if token in unspelled else made)
    lane.prompt_ids, lane.forced, lane.finish = batch.prompt_ids, len(ids), "stop"
    return scored


def _own_ids(reply: LaneTrace, tokenizer: Tokenizer) -> Iterator[int]:
    """The reply's own tokens wherever this vocabulary has them. The text between is tokenized afresh."""
    vocabulary, unmatched = tokenizer.vocabulary, b""
    unspelled = _unspelled(reply, vocabulary)
    for token, piece in zip(reply.tokens.id, map(bytes.fromhex, reply.tokens.bytes), strict=True):
        same = token if token in unspelled else _same_token(token, piece, vocabulary)
        if same is not None and not unmatched:
            yield same
        elif utf8.is_whole(unmatched := unmatched + piece):
            yield from tokenizer.ids(unmatched.decode()) if unmatched else ()
            unmatched = b""


def _unspelled(reply: LaneTrace, vocabulary: Vocabulary) -> set[int]:
    """Special tokens that a server sends with no bytes. The rest of the reply depends on them all the same."""
    rows = zip(reply.tokens.id[:-1], reply.tokens.bytes, strict=False)
    return {token for token, piece in rows if token is not None and not piece and token in vocabulary.special_ids}


def _same_token(token: int | None, piece: bytes, vocabulary: Vocabulary) -> int | None:
    if not piece:
        return None
    return token if token is not None and vocabulary.pieces.get(token) == piece else vocabulary.ids.get(piece)


def _alternatives(reply: LaneTrace, ids: list[int], vocabulary: Vocabulary) -> list[list[int]]:
    """For each of `ids`, what the reply listed at the same place in the text."""
    starts = accumulate((len(piece) // 2 for piece in reply.tokens.bytes), initial=0)
    index_at = dict(zip(starts, range(len(reply.tokens)), strict=False))
    places = accumulate((len(vocabulary.bytes_of(token)) for token in ids), initial=0)
    listed = (reply.alternatives(index_at[at]) if at in index_at else [] for at in places)
    return [
        [same for token, piece, _ in each if (same := _same_token(token, piece, vocabulary)) is not None]
        for each in listed
    ]


def _with_alternatives(stats: TokenStats, logits: torch.Tensor, wanted: list[int]) -> TokenStats:
    others = [token for token in dict.fromkeys(wanted) if token not in (stats.top_ids or []) and token < len(logits)]
    if not others or not stats.top_ids or not stats.top_logprobs:
        return stats
    values = (logits[others] - logits[stats.top_ids[0]] + stats.top_logprobs[0]).tolist()
    more = sorted((pair for pair in zip(values, others, strict=True) if math.isfinite(pair[0])), reverse=True)
    return replace(
        stats,
        top_ids=stats.top_ids + [token for _, token in more],
        top_logprobs=stats.top_logprobs + [value for value, _ in more],
    )


def _logits(model: Any, batch: Batch, ids: list[int], at_once: int, on_progress: OnProgress) -> Iterator[torch.Tensor]:
    first = len(batch.rows[0]) - 1
    cuts = range(first + at_once, first + len(ids), at_once)
    for positions, logits in forward_in_chunks(model, batch, ids[:-1], cuts, logits_from=first) if ids else ():
        yield from logits.float() if positions.stop > first else ()
        on_progress(Progress("Scoring the reply", positions.stop / (first + len(ids))))


def _keeping(layers: dict[str, torch.Tensor], name: str) -> Callable[[Any, Any, Any], None]:
    def hook(_module: Any, _args: Any, output: Any) -> None:
        hidden = output[0] if isinstance(output, tuple) else output
        layers[name] = hidden.reshape(-1, hidden.shape[-1])[-_LAYER_POSITIONS:].float().cpu().clone()

    return hook
