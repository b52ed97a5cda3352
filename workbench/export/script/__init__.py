"""A standalone script that runs one lane again and says whether its fault showed.

Whatever comes from the trace enters a script as a quoted value: never in a comment, a name or a format string.
"""

from workbench.analysis.detect import most_severe_first
from workbench.export.script.faults import sought_in
from workbench.export.script.local import local_script
from workbench.export.script.server import rebuilt_request, server_script
from workbench.export.script.settings import settings_of
from workbench.schema.errors import WorkbenchError
from workbench.schema.trace import LaneTrace, Trace


def chosen_lane(trace: Trace, name: str | None) -> int:
    """The place of the named lane, or else of the one with the most severe fault."""
    names = [lane.name for lane in trace.lanes]
    if not names:
        raise WorkbenchError("This trace has no lanes, so there is nothing for a script to run.")
    if name is None:
        faulty = (each.lane for each in most_severe_first(trace.findings) if each.severity != "note")
        name = next((lane for lane in faulty if lane is not None), names[0])
    if name not in names:
        raise WorkbenchError(f'This trace has no lane named "{name}". Its lanes are: {", ".join(names)}.')
    return names.index(name)


def script(trace: Trace, lane: LaneTrace) -> str:
    sought = sought_in(trace, lane)
    if lane.server:
        return server_script(lane, lane.server, sought)
    if lane.settings.get("endpoint") and not len(lane.tokens):
        raise WorkbenchError(f'Lane "{lane.name}" sent no request, so there is none to repeat. Run the case again.')
    if (settings := settings_of(trace, lane)).endpoint:
        return server_script(lane, rebuilt_request(lane, settings), sought)
    if lane.weights_audit and lane.weights_audit.needs_our_reader:
        raise WorkbenchError(
            f'transformers would read the GGUF file of lane "{lane.name}" as another model, so a script would not '
            "repeat it. Serve the file with llama-server and export that lane's script, or share the case."
        )
    return local_script(trace, lane, settings, sought)
