"""Find out why a language model's generation broke.

The names exported here are the whole public API. Submodules are internal.
"""

from workbench.case import Case, Lane
from workbench.conclusions import Diagnosis
from workbench.diagnosis.diagnose import diagnose
from workbench.errors import WorkbenchError
from workbench.files.cases import load_case
from workbench.files.traces import load_trace, save_trace
from workbench.runner import check, run
from workbench.trace import Finding, LaneTrace, Trace

__all__ = [
    "Case",
    "Diagnosis",
    "Finding",
    "Lane",
    "LaneTrace",
    "Trace",
    "WorkbenchError",
    "check",
    "diagnose",
    "load_case",
    "load_trace",
    "run",
    "save_trace",
]
