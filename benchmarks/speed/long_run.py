"""A stand-in for the engine that emits what four 12,000-token lanes of a 7B model would, at a set pace.

Three lanes are English from Python's manual, and one is the compact JSON that stalls a streamer. The probes'
readings and the peaks of 28 layers are random.
"""

import json
import random
import time
from pydoc_data.topics import topics

from tests.support import models
from workbench import Case
from workbench.engines.events import LaneEnded, Measured, Started, TokenMade, TokenStats
from workbench.engines.lane_record import blank_lane
from workbench.engines.local.probes import TOP_ALTERNATIVES
from workbench.engines.local.tokenizer_alone import tokenizer_alone
from workbench.policy.access import Access
from workbench.schema.audit import Peaks
from workbench.text.vocabulary import read_vocabulary

TOKENS, LAYERS, STEP_MS = 12_000, 28, 14
CASE = Case(model=models.SMOL, prompt="Go on.", max_new_tokens=TOKENS, lanes=[{"name": name} for name in "abcd"])


class LongRun:
    def __init__(self, tokens_a_second: float) -> None:
        self._pace, self._random = tokens_a_second, random.Random(0)
        tokenizer = tokenizer_alone(CASE, Access()).hf
        self._vocabulary, self._size = read_vocabulary(tokenizer), len(tokenizer)
        prose = " ".join(" ".join(topics.values()).split()).replace(". The ", ".\n\nThe ")
        compact = json.dumps({word: len(word) for word in prose.split()}, separators=(",", ":"))
        prose_ids, json_ids = (tokenizer.encode(text, verbose=False) for text in (prose, json.dumps(compact)))
        self._ids = [*(prose_ids[number * TOKENS :] for number in range(3)), json_ids]
        self._names = list(CASE.resolved())
        self._peaks = self._random_peaks()
        # When the last token should arrive, by the clock that a browser also reads.
        self.due = 0.0

    def generate(self, given, _options):
        lanes = [blank_lane(name, settings) for name, settings in given.items()]
        for lane in lanes:
            lane.vocab_size = self._size
        yield Started({}, lanes, releases_words=False)
        began, interval = time.time(), len(lanes) / self._pace
        self.due = began + (TOKENS - 1) * interval
        for index in range(TOKENS):
            if (early := began + index * interval - time.time()) > 0:
                time.sleep(early)
            yield from (self._token(name, ids[index], index) for name, ids in zip(self._names, self._ids, strict=True))
        yield from (LaneEnded(name, "length") for name in self._names)
        # A real model takes at least this long to go over a lane again.
        for name in self._names:
            time.sleep(1000 / self._pace)
            yield Measured(name, self._peaks, None, [])

    def _token(self, lane: str, token: int, index: int) -> TokenMade:
        chosen, bytes_of = -self._random.expovariate(1.5), self._vocabulary.bytes_of
        top = [token, *(int(self._random.random() ** 4 * self._size) for _ in range(TOP_ALTERNATIVES - 1))]
        logprobs = [round(chosen - place * 1.1, 6) for place in range(TOP_ALTERNATIVES)]
        reading = TokenStats(logprobs[0], round(0.5 - chosen, 6), 1, 0, 0, top, logprobs)
        made_ms = round((index + 1 + self._random.random() / 10) * STEP_MS, 3)
        return TokenMade(lane, token, bytes_of(token), False, made_ms, reading, {each: bytes_of(each) for each in top})

    def _random_peaks(self) -> Peaks:
        modules = [".self_attn.q_proj", ".mlp.up_proj", ".mlp.down_proj", ""]
        return Peaks(
            prompt_length=0,
            layers=[f"model.layers.{number}" for number in range(LAYERS)],
            modules=modules,
            values=[[round(self._random.uniform(10, 900), 2) for _ in range(TOKENS)] for _ in range(LAYERS)],
            where=[self._random.choices(range(len(modules)), k=TOKENS) for _ in range(LAYERS)],
        )
