"""`compare`: find a prompt on which two set-ups differ, and diagnose that."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from workbench.analysis.catalogue import DIFFERS_FROM_REFERENCE, MISSED_STOP, kind_of
from workbench.analysis.kind import Nature
from workbench.diagnosis.diagnose import add_diagnoses
from workbench.diagnosis.trials import faults_of
from workbench.engines.interface import RunContext, RunOptions
from workbench.inputs.cases import build_case
from workbench.policy.access import Access
from workbench.policy.keys import keys_for
from workbench.reference.prompts import OF_TOOLS
from workbench.reference.sides import lanes_for
from workbench.reference.standard_prompts import REPLY_TOKENS, STANDARD_PROMPTS, WITH_TOOLS, with_an_image
from workbench.runner import stream
from workbench.schema.limits import DIAGNOSIS_BUDGET_S
from workbench.schema.reference import Against
from workbench.schema.trace import Trace

_BY_CHANCE = Nature.TOKEN_CHOICE | Nature.GARBAGE


def compare(
    good: str,
    bad: str,
    prompt: str | None = None,
    *,
    trust_remote_code: bool = False,
    api_keys: Mapping[str, str] | None = None,
    budget_s: float = DIAGNOSIS_BUDGET_S,
) -> Trace:
    """Diagnose `bad` with `good` as its reference. Each is a Hub id, a folder, an adapter, a GGUF file or a URL."""
    context = RunContext(Access(trust_remote_code, keys_for(api_keys or {})))
    *_, trace = compare_sides(os.fspath(good), os.fspath(bad), prompt, {}, context, budget_s=budget_s)
    return trace


def compare_sides(
    good: str,
    bad: str,
    prompt: str | None,
    key_variables: Mapping[str, str],
    context: RunContext,
    *,
    budget_s: float,
    dtype: str | None = None,
    max_new_tokens: int = REPLY_TOKENS,
) -> Iterator[Trace]:
    shared = {"reference": "good", "seed": 0, "max_new_tokens": max_new_tokens}
    lanes = lanes_for(good, bad, context, key_variables)
    shared |= {"lanes": [lane | {"dtype": dtype} if dtype and "endpoint" not in lane else lane for lane in lanes]}
    tried: dict[str, Trace] = {}
    for name, question in _questions(tried) if prompt is None else [("", {"prompt": prompt})]:
        for trace in stream(build_case(shared | question), context, RunOptions(measure=False)):
            yield trace
        tried[name] = trace
        if len(tried) == 1 and not _is_conclusive(trace) and sum(lane.server is not None for lane in trace.lanes) == 1:
            # A server's quantization can hide a fault on every prompt, and only a diagnosis finds that.
            yield from add_diagnoses(trace, context, budget_s=budget_s, lane="bad")
        if (_is_conclusive(trace) and not _may_run_on(trace)) or context.should_stop():
            break
    name, trace = max(tried.items(), key=lambda each: _interest(each[1]))
    if prompt is None:
        gaps = ", ".join(f"{each} {_gap(run)}" for each, run in tried.items())
        trace.about = f'The gap on each built-in prompt that was tried: {gaps}. This is the "{name}" prompt.'
    yield trace
    yield from add_diagnoses(trace, context, budget_s=budget_s, lane="bad")


def _questions(tried: dict[str, Trace]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Many models and servers take no tools, so those are offered only where the templates differ on them."""
    for name, question in STANDARD_PROMPTS.items():
        yield name, question
        against = tried[name].lane("bad").against
        if "tools" not in tried and against and any(each.where == OF_TOOLS for each in against.differences):
            yield "tools", WITH_TOOLS
        if "image" not in tried and _may_differ_on_images(tried[name]):
            yield "image", with_an_image()


def _may_differ_on_images(trace: Trace) -> bool:
    """An image is slow to score, so it takes a difference in the files that text does not reach."""
    against = trace.lane("bad").against
    unseen = (each for each in against.differences if not each.matters) if against else ()
    return all(each.is_multimodal for each in trace.lanes) and any(
        each.stage in ("config", "weights") for each in unseen
    )


def _gap(trace: Trace) -> str:
    against = trace.lane("bad").against
    return f"{against.gap:.3f}" if against and against.gap is not None else "not observed"


def _is_conclusive(trace: Trace) -> bool:
    """A server's default penalty shows on any prompt, and must not hide what only another prompt shows."""
    lane, in_both = trace.lane("bad"), {each.code for each in faults_of(trace, "good")}
    # A small model can loop on one prompt by chance.
    loud = (each for each in faults_of(trace, "bad") if each.severity == "error" and each.code not in in_both)
    if any(each.code != DIFFERS_FROM_REFERENCE.code and not kind_of(each.code).nature & _BY_CHANCE for each in loud):
        return True
    if not (against := lane.against):
        return False
    return against.is_unexplained or any(each.stage != "sampler" or not lane.server for each in against.mattering)


def _may_run_on(trace: Trace) -> bool:
    """A lost stop shows only in a reply that ends, and a fix for another fault would leave it."""
    foreseen = (each for each in faults_of(trace, "bad") if each.code == MISSED_STOP.code and each.is_latent)
    return any(foreseen) and not MISSED_STOP.is_in(faults_of(trace, "good"))


def _interest(trace: Trace) -> tuple[bool, bool, bool, bool, bool, float]:
    """Where nothing differs, the prompt that came nearest, of those on which neither model stumbles by itself."""
    against = trace.lane("bad").against or Against(reference="")
    stumbles = any(each.severity != "note" and each.code != DIFFERS_FROM_REFERENCE.code for each in trace.findings)
    nearness = (against.remaining or 0) / (against.allowed or 1)
    return (
        _is_conclusive(trace),
        not _may_run_on(trace),
        against.is_fault,
        not against.failure,
        not stumbles,
        math.inf if trace.diagnoses else nearness,
    )
