"""What a fine-tune's preference pairs say about its lane."""

from collections.abc import Iterator
from statistics import median

from workbench.analysis.catalogue import ADAPTER_NOT_APPLIED, ROWS_NOT_LEARNED, ROWS_SCORED
from workbench.analysis.chance import uneven_by_chance
from workbench.analysis.detectors.adapters import adapter_faults
from workbench.analysis.kind import detector
from workbench.schema.trace import Finding, LaneTrace, Trace
from workbench.text.display import counted

# The sign test's p for four pairs out of four. A sound run need not get every pair right.
_BY_CHANCE = 1 / 8
# In nats for a whole answer. A smaller change of the odds is not taken for training.
_MOVED = 0.5


@detector
def preference_pairs(lane: LaneTrace, trace: Trace) -> Iterator[Finding]:
    if not (lane.training and (gains := lane.training.preference)):
        return
    if ADAPTER_NOT_APPLIED.is_in(list(adapter_faults(lane, trace))):
        return
    if not (margins := gains.margins):
        message = (
            "Its rows are preference pairs. To tell what it learned from them, add its base as a second lane, and give "
            "`trained_on` to this lane alone."
        )
        yield ROWS_SCORED.at(lane, None, message, label="rows not scored")
        return
    figures = (
        f"Against the base, the logprob of a chosen answer moves by {median(gains.chosen):+.1f} in the median, and "
        f"that of a rejected one by {median(gains.rejected):+.1f}."
    )
    pairs, margin = counted(len(margins), "preference pair"), round(median(margins), 2)
    wrong = sum(each < 0 for each in margins)
    if margin < -_MOVED and uneven_by_chance(wrong, len(margins) - wrong) <= _BY_CHANCE:
        message = (
            f"It learned to prefer the rejected answer in {wrong} of {pairs}. {figures} Check that training "
            "did not swap `chosen` and `rejected`."
        )
        yield ROWS_NOT_LEARNED.at(
            lane, None, message, label="prefers rejected answers", margin=margin, wrong_labels=True
        )
        return
    if max(map(abs, margins)) < _MOVED:
        opening = f"Training has barely moved it on {pairs}."
    else:
        opening = f"The chosen answer gains on the rejected one in {sum(each > 0 for each in margins)} of {pairs}."
    yield ROWS_SCORED.at(lane, None, f"{opening} {figures}", label="rows scored", margin=margin)
