"""Open a trace that may be damaged or come from another release."""

import json
import os
import re
from pathlib import Path

from pydantic import ValidationError

from workbench.analysis.detect import detect, most_severe_first
from workbench.chat.openai import mapping
from workbench.inputs.disk import read_text
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_TRACE_BYTES
from workbench.schema.trace import FORMAT, Trace
from workbench.text.fences import unfenced

_HINT = "Ask for the file again, or make a new one with `workbench run CASE -o TRACE`."


def load_trace(path: str | os.PathLike[str]) -> Trace:
    """Open a trace. Its saved findings stay, and the detectors add any kind that it lacks."""
    file = Path(path)
    trace = _parse(unfenced(read_text(file, MAX_TRACE_BYTES)), file.name)
    saved = {(finding.code, finding.lane) for finding in trace.findings}
    # A detector would take masked or missing text for a fault.
    whole = trace.model_copy(update={"lanes": [lane for lane in trace.lanes if not lane.withheld]})
    try:
        found = detect(whole)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise _damaged(file.name, f"its values do not fit together ({type(error).__name__})") from error
    if added := [finding for finding in found if (finding.code, finding.lane) not in saved]:
        trace.findings = most_severe_first(trace.findings + added)
    trace.diagnoses = [each if each.headline or each.state != "done" else worded(each) for each in trace.diagnoses]
    return trace


def is_a_trace(file: Path) -> bool:
    """Rather than a case. One that is cut or damaged counts too, so that it is refused as a trace."""
    text = unfenced(read_text(file, MAX_TRACE_BYTES))
    try:
        return "format" in mapping(json.loads(text))
    except (ValueError, RecursionError):
        return bool(re.match(r'\s*\{\s*"format"', text))


def worded(diagnosis: Diagnosis) -> Diagnosis:
    """A diagnosis that has only its codes, with the sentences that a reader is shown."""
    where = f", in {diagnosis.where}" if diagnosis.where else ""
    trigger = [f"The trigger is {diagnosis.trigger}."] if diagnosis.trigger else []
    words = {"headline": f"the cause is {diagnosis.cause}{where}", "explanation": diagnosis.explanation or trigger}
    return diagnosis.model_copy(update=words)


def _parse(text: str, name: str) -> Trace:
    try:
        # Unlike the json module, pydantic's parser refuses lone surrogates, which nothing could print.
        trace = Trace.model_validate_json(text)
    except ValidationError as error:
        _check_format(text, name)
        first = error.errors()[0]
        place = f"at {'.'.join(map(str, first['loc']))}, " if first["loc"] else ""
        raise _damaged(name, place + first["msg"].removeprefix("Value error, ")) from None
    if "format" not in trace.model_fields_set or trace.format != FORMAT:
        _check_format(text, name)
    try:
        # Pydantic lets NaN and infinity into the fields that take any JSON.
        json.dumps(trace.model_dump(exclude={"lanes": {"__all__": {"tokens", "peaks"}}}), allow_nan=False)
    except ValueError:
        raise _damaged(name, "it holds a number that is not finite") from None
    return trace


def _check_format(text: str, name: str) -> None:
    not_a_trace = f"{name} is not a trace. If it is a case, run it as one."
    if not text.lstrip().startswith("{"):
        raise WorkbenchError(not_a_trace)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(name, f"its JSON is cut or broken ({error})") from None
    if "format" not in document:
        raise WorkbenchError(not_a_trace)
    if str(document["format"]) != str(FORMAT):
        raise WorkbenchError(
            f"{name} has trace format {str(document['format'])[:20]}, and this version reads format {FORMAT}. "
            "Upgrade decode-workbench."
        )


def _damaged(name: str, why: str) -> WorkbenchError:
    return WorkbenchError(f"{name} is a damaged trace: {why}. {_HINT}")
