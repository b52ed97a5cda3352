"""Every kind of finding: what it means, how it is recognised, and what to do about it."""

import difflib
from dataclasses import dataclass

from pydantic import JsonValue

from workbench.errors import WorkbenchError
from workbench.trace import Finding, LaneTrace, Severity

KINDS: dict[str, "Kind"] = {}


@dataclass(frozen=True)
class Kind:
    code: str
    family: str
    severity: Severity
    meaning: str
    rule: str
    causes: str
    next_step: str

    def __post_init__(self) -> None:
        KINDS[self.code] = self

    def at(
        self,
        lane: LaneTrace,
        span: range | None,
        message: str,
        *,
        label: str,
        severity: Severity | None = None,
        **evidence: JsonValue,
    ) -> Finding:
        """`message` is a plain sentence, and `label` the few words for the lane's badge."""
        return Finding(
            code=self.code,
            severity=severity or self.severity,
            lane=lane.name,
            start=span.start if span else None,
            end=span.stop if span else None,
            message=message,
            label=label,
            evidence=evidence,
        )


def kind_of(code: str) -> Kind:
    if code in KINDS:
        return KINDS[code]
    alike = difflib.get_close_matches(code.lower(), KINDS, n=1, cutoff=0.5)
    way_out = f"Did you mean `{alike[0]}`?" if alike else "`workbench explain` lists them all."
    raise WorkbenchError(f"`{code}` is not the code of a finding. {way_out}")


NONFINITE_LOGITS = Kind(
    "nonfinite-logits",
    "Distribution",
    "error",
    meaning="The model's raw output holds NaN or infinity, so there is no distribution to pick from. Greedy "
    'decoding then emits the first NaN entry, usually token 0, which is "!" in some vocabularies and '
    "invisible in others. Sampling raises an error.",
    rule="Any step whose raw logits give no distribution. Logits of minus infinity beside a sound "
    "distribution are only a note, since some models mask tokens that way.",
    causes="float16 overflow, NaN in the weights or the adapter, a faulty quantized or attention kernel.",
    next_step="Add a lane with `dtype: bfloat16` or `float32`, and one with `adapter: null`.",
)
COLLAPSED_DISTRIBUTION = Kind(
    "collapsed-distribution",
    "Distribution",
    "error",
    meaning="The logits are finite but no longer depend on the text: either every token is about equally "
    "likely (flat), or one token wins every time (locked).",
    rule="Flat: entropy at 90% of the most that the vocabulary allows for 4 steps, or at 99% for one. "
    "Locked: a loop of one token that the model picks with a median probability of 90% and never leaves.",
    causes="Zeroed, random or untrained weights, a diverged fine-tune, an adapter scaled far too high.",
    next_step="Add a lane with `adapter: null`, and one with a checkpoint that is known to be sound.",
)
REPETITION_LOOP = Kind(
    "repetition-loop",
    "Distribution",
    "error",
    meaning="The reply says the same thing over and over.",
    rule="An error when the model repeats up to 512 tokens until it is cut off: 4 times over 32 tokens, or 2.5 "
    "times over 64. A repeat that ends by itself or was forced is a warning, and must be longer. So must "
    "digits, rules and emoji, which tables and zeros repeat in good health.",
    causes="Greedy decoding on a small or base model, a wrong chat template, an overfitted adapter.",
    next_step="Add a lane with `repetition_penalty: 1.1` or `temperature: 0.7`, and check the rendered prompt.",
)
SLOW_STEP = Kind(
    "slow-step",
    "Time",
    "warning",
    meaning="Making tokens took far longer than this lane's own pace. The wait is in the computation, not in "
    "the streamer.",
    rule="One step of 1.5 s, or steps of 250 ms in a row that lose 3 s together, each at 8 times the median "
    "of the 32 ordinary steps before. The first token, which includes the prompt, is never judged.",
    causes="Another process on the device, swapping or offloading, recompiling, thermal throttling.",
    next_step="Run it again. A stall at the same token belongs to the model; one that moves, to the machine.",
)
TEXT_HELD_BACK = Kind(
    "text-held-back",
    "Time",
    "warning",
    meaning="Tokens kept coming while the reader's screen stood still, because the streamer was waiting to "
    "release them. It looks like a hang.",
    rule="48 tokens that each complete some text are released together, or are still waiting.",
    causes="transformers' TextStreamer waits for a space or a line break, which compact JSON, escaped "
    "strings, URLs and base64 may not hold for thousands of tokens.",
    next_step="Stream through an incremental UTF-8 decoder. A lane with `streamer: incremental` shows the effect.",
)
INVISIBLE_TOKENS = Kind(
    "invisible-tokens",
    "Time",
    "warning",
    meaning="The model is making tokens that put nothing on the screen. It looks like a hang.",
    rule="16 special, empty or zero-width tokens in a row. Whitespace takes 32 tokens that hold 16 line "
    "breaks, or else 128, since code is indented and tables are padded.",
    causes="An end or padding token that is missing from the stop set, or a model stuck on line breaks.",
    next_step="If the token should end the reply, add it to `stop`.",
)
INVALID_UTF8 = Kind(
    "invalid-utf8",
    "Bytes",
    "error",
    meaning="The reply holds bytes that can never form a character. Any decoder raises or shows U+FFFD.",
    rule="Python's UTF-8 decoder rejects the joined bytes of the reply.",
    causes="Sampling or a repetition penalty that picks a wrong byte inside a character, a tokenizer that "
    "does not belong to the model, heavy quantization.",
    next_step="Add a lane with `temperature: 0` and `repetition_penalty: 1`, and check `tokenizer`.",
)
TRUNCATED_CHARACTER = Kind(
    "truncated-character",
    "Bytes",
    "warning",
    meaning="The reply ends in the middle of a character.",
    rule="The last bytes begin a character and do not finish it. An error when the reply ended there by "
    "itself or the streamer is `strict`. A run that you stop is not judged.",
    causes="The token limit fell inside a character that takes several tokens.",
    next_step="Raise `max_new_tokens`, and drop an unfinished character when the stream closes.",
)
SPLIT_CHARACTER = Kind(
    "split-character",
    "Bytes",
    "note",
    meaning="A character is spelt over several tokens. That is normal, and breaks only an app that decodes "
    "each token alone.",
    rule="A valid character's bytes lie in more than one token. An error under the `strict` and `per-token` streamers.",
    causes="Chinese, emoji and other characters that the vocabulary has no whole token for.",
    next_step='Decode the stream with `codecs.getincrementaldecoder("utf-8")`, as `streamer: incremental` does.',
)
TOKEN_LIMIT = Kind(
    "token-limit",
    "Ending",
    "note",
    meaning="The reply was cut off by `max_new_tokens`, not ended by the model.",
    rule="The lane finished with `length`.",
    causes="A limit that is too low for the answer, or a model that never stops.",
    next_step="Raise `max_new_tokens` if you need the rest.",
)
LANE_FAILED = Kind(
    "lane-failed",
    "Ending",
    "error",
    meaning="The lane could not start, or crashed. Its tokens so far are kept, and the other lanes go on.",
    rule="The lane finished with `error`.",
    causes="Out of memory, a model or adapter that does not load, a setting that does not suit the model.",
    next_step="Change what the message names, and run again.",
)
LANES_DIVERGE = Kind(
    "lanes-diverge",
    "Lanes",
    "note",
    meaning="Where a lane's reply first parts from the first lane's.",
    rule="It is a near-tie when each lane has the other's pick among its top 5, within 1 nat of its own.",
    causes="Any difference in prompt or settings. Rounding between dtypes is enough to tip a near-tie.",
    next_step="Inspect that token in both lanes and compare their alternatives.",
)
