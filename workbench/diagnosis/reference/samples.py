"""A server's replies to several prompts, and how far a local model is from all of them together."""

import math
from dataclasses import dataclass
from statistics import fmean

from workbench.analysis.comparison import Gap, gap_between
from workbench.diagnosis.fault import Overrides
from workbench.diagnosis.trials import TrialRunner
from workbench.engines.interface import Planted
from workbench.inputs.rerunning import variant
from workbench.reference.pairing import Side
from workbench.reference.prompts import ids_here
from workbench.reference.sampler import PENALTIES_OFF
from workbench.reference.scorer import Scorer
from workbench.reference.standard_prompts import REPLY_TOKENS, SHORT_PROMPTS

_SHORTEST_HEX = 32
# Servers join the tokens of a character, so Chinese gives few logprobs.
_PROMPTS = {name: question for name, question in SHORT_PROMPTS.items() if name != "Chinese"} | {
    "essay": {
        "prompt": "Some say that cities should ban cars from their centres. Give the best argument against that."
    },
    "recipe": {"prompt": "I have two eggs, half an onion, some rice and a lemon. Invent a dish, and give it a name."},
}


@dataclass(frozen=True)
class Sample:
    """`question` makes the scorer read the prompt that the server read."""

    side: Side
    question: Planted

    def gap(self, scorer: Scorer, planted: Planted) -> Gap:
        reply = self.side.lane
        return gap_between(
            reply, scorer.score(reply, self.question | planted).lane, from_logprobs=self.side.has_logprobs
        )


def sample_of(side: Side, scorer: Scorer) -> Sample | None:
    lane = side.lane
    if lane.finish == "error" or len("".join(lane.tokens.bytes)) < _SHORTEST_HEX:
        return None
    if not (side.has_logprobs or side.picks_the_likeliest):
        return None
    text = lane.server.prompt_text if lane.server else None
    ids = lane.prompt_ids or (ids_here(scorer.about, text, lane) if text else None)
    asked = {name: getattr(side.given, name) for name in ("system", "prompt", "messages")}
    return Sample(side, Planted(asked, prompt_ids=ids))


def more_samples(runner: TrialRunner, scorer: Scorer, sampler: Overrides | None = None) -> list[Sample]:
    found = []
    for name, question in _PROMPTS.items():
        greedy = {"temperature": 0, "max_new_tokens": REPLY_TOKENS, **dict.fromkeys(("system", "tools", "stop"))}
        overrides = greedy | (sampler or dict.fromkeys(PENALTIES_OFF)) | question
        side = _asked(runner, name, overrides)
        if side and side.needs_asking_whole:
            side = _asked(runner, name, overrides | {"stream": False})
        found.append(sample_of(side, scorer) if side else None)
    return list(filter(None, found))


def _asked(runner: TrialRunner, name: str, overrides: Overrides) -> Side | None:
    lane = runner.run(f"the server on the {name} prompt", overrides).lane
    (given,) = variant(runner.settings, overrides).resolved().values()
    return Side(lane, given) if lane else None


def pooled(gaps: list[Gap]) -> float:
    values = [value for gap in gaps for value in gap.by_token.values()]
    return fmean(values) if values else math.inf
