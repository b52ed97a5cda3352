"""How likely a model finds a text that it did not write."""

from dataclasses import dataclass

import torch

from workbench.checkpoints.loader import Loader
from workbench.engines.events import TokenStats
from workbench.engines.interface import Planted
from workbench.engines.lane_record import blank_lane
from workbench.engines.local.decode import token_made
from workbench.engines.local.scoring import score_reply
from workbench.engines.recorder import Recorder
from workbench.schema.settings import Settings
from workbench.schema.trace import LaneTrace

# Of the places where its first token is likeliest, this many are scored whole.
_PLACES = 3


@dataclass(frozen=True)
class Likelihood:
    """Of the whole text, in place of the reply from token `index` on. `rank` is that of its first token."""

    index: int
    logprob: float
    rank: int


def at_its_likeliest(settings: Settings, reply: LaneTrace, text: str, loader: Loader) -> Likelihood | None:
    """Places in the first 256 tokens of the reply are tried, with and without a space before the text."""
    tokenizer, own = loader.tokenizer(settings), score_reply(settings, reply, Planted(), loader, keep=True)
    spellings = [ids for each in dict.fromkeys([text, f" {text.lstrip()}"]) if (ids := tokenizer.ids(each))]
    starts = [
        (float(torch.log_softmax(row, -1)[ids[0]]), index, ids)
        for index, row in enumerate(own.rows)
        for ids in spellings
        if ids[0] < len(row) and reply.tokens.part[index : index + 1] != ["reasoning"] and not row.isnan().any()
    ]
    found = []
    for _, index, ids in sorted(starts, reverse=True)[:_PLACES]:
        recorder = Recorder(other := blank_lane(reply.name, settings), releases_words=False)
        for token in [*own.lane.tokens.id[:index], *ids]:
            recorder.add(token_made(other.name, token, TokenStats(), tokenizer.vocabulary))
        scored = score_reply(settings, other, Planted(), loader).lane.tokens
        if len(logprobs := [each for each in scored.logprob[index:] if each is not None]) == len(ids):
            found.append(Likelihood(index, sum(logprobs), scored.rank[index] or 0))
    return max(found, key=lambda each: each.logprob, default=None)
