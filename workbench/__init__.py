"""Find out why a language model's generation broke.

The names exported here are the whole public API. Submodules are internal.
"""

from workbench.diagnosis.diagnose import diagnose
from workbench.diagnosis.reference.comparing import compare
from workbench.export.saving import save_trace
from workbench.inputs.cases import load_case
from workbench.inputs.traces import load_trace
from workbench.regression.running import test
from workbench.runner import check, run
from workbench.schema.case import Case, Lane
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.errors import WorkbenchError
from workbench.schema.results import CellResult
from workbench.schema.trace import Finding, LaneTrace, Trace

__all__ = [
    "Case",
    "CellResult",
    "Diagnosis",
    "Finding",
    "Lane",
    "LaneTrace",
    "Trace",
    "WorkbenchError",
    "check",
    "compare",
    "diagnose",
    "load_case",
    "load_trace",
    "run",
    "save_trace",
    "test",
]
