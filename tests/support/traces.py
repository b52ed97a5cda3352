"""Traces written by hand, for detectors and viewers."""

from itertools import accumulate

from workbench.analysis.detect import detect
from workbench.schema.trace import LaneTrace, Tokens, Trace


def words(count, start=0):
    return [f" w{number}" for number in range(start, start + count)]


def made_lane(pieces, *, steps=None, columns=None, **fields):
    """A healthy lane of these tokens, each shown as it is made, unless `columns` says otherwise."""
    data = [piece if isinstance(piece, bytes) else piece.encode() for piece in pieces]
    numbers = {}
    made = list(accumulate(steps or [50.0] * len(data)))
    healthy = {
        "id": [numbers.setdefault(piece, len(numbers)) for piece in data],
        "bytes": [piece.hex() for piece in data],
        "logprob": [-1.0] * len(data),
        "entropy": [2.0] * len(data),
        "nonfinite": [0] * len(data),
        "made_ms": made,
        "shown_ms": made,
    }
    defaults = {"name": "only", "finish": "stop", "vocab_size": 50_000}
    return LaneTrace(**defaults | fields, tokens=Tokens(**healthy | (columns or {})))


def made_trace(*lanes):
    trace = Trace(lanes=list(lanes))
    trace.findings = detect(trace)
    return trace


def found(pieces, **options):
    return made_trace(made_lane(pieces, **options)).findings


def holds(whole, part):
    """Every value of `part` is in `whole`, which may have more fields."""
    if isinstance(part, dict):
        return all(holds(whole[name], value) for name, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def spans(findings):
    """The errors and warnings."""
    return [(each.code, each.start, each.end) for each in findings if each.severity != "note"]
