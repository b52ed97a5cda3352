"""An honest quantization is no fault of the files, and can still lose an answer."""

from workbench.analysis.catalogue import EXPECTATION_FAILED
from workbench.analysis.comparison import align
from workbench.analysis.detectors.reference import HIDES_A_FAULT, is_open
from workbench.diagnosis.reference.server_search import served_file
from workbench.diagnosis.trials import faults_of
from workbench.inputs.rerunning import lane_settings
from workbench.reference.pairing import Side
from workbench.reference.rounding import precision_of
from workbench.schema.trace import LaneTrace, Trace


def lost_to_quantization(trace: Trace, lane: LaneTrace) -> str | None:
    """What shows it. A server's weights cannot be read, so there it takes the served file as a lane that fails too."""
    file = served_file(trace, lane) if lane.server else lane
    if not (file and file.against and lane.against and lane.against.reference == file.against.reference):
        return None
    against, reference = file.against, trace.lane(file.against.reference)
    if lane.against.is_fault or against.is_fault or against.asked or is_open(against):
        return None
    is_greedy = all(each.settings.get("temperature") == 0 for each in (lane, file, reference))
    fails = [EXPECTATION_FAILED.is_in(faults_of(trace, each.name)) for each in (file, reference)]
    sides = [Side(each, lane_settings(trace, each.name)) for each in (file, reference)]
    ours, theirs = map(_quantization, sides)
    is_alone = ours and not theirs and sides[0].given.expect == sides[1].given.expect
    # A reply that agrees with the reference's as far as it goes was only cut off.
    is_moved = align(file, reference).divergence and (against.gap or 0) > HIDES_A_FAULT
    if not (is_greedy and fails == [True, False] and is_alone and is_moved):
        return None
    subject = f'The served file, "{file.name}", fails too. It' if lane.server else "This lane"
    return (
        f'"{reference.name}" passes. {subject} has the same prompt, config and sampler, and differs only by its '
        f"{ours} weights. They move the logprobs by {against.gap:.3f} nats."
    )


def _quantization(side: Side) -> str | None:
    weights, precision = side.lane.weights_audit, precision_of(side)
    return precision.storage if precision.is_quantized else weights.quantization if weights else None
