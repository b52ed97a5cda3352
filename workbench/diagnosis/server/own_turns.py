"""Ollama puts a Modelfile's `MESSAGE` turns before every conversation, and no request can leave them out."""

from os.path import commonprefix

from workbench.analysis.markers import TURN_START
from workbench.schema.causes import Cause
from workbench.schema.diagnosis import Diagnosis
from workbench.schema.trace import LaneTrace

WITHOUT_ITS_TURNS = (
    "No request can leave out the Modelfile's `MESSAGE` turns. Create the model without them, and ask again."
)


def only_adds_its_turns(served: LaneTrace, file: LaneTrace) -> bool:
    """The server's prompt is that of its file, with just so many turns put in."""
    theirs, plain = served.prompt_text, file.prompt_text
    if not (served.server and served.server.own_turns and theirs and plain):
        return False
    # The model may have been made for that system prompt.
    if (system := (served.server.own_system or "").strip()) and system not in plain:
        return False
    start = len(commonprefix([theirs, plain]))
    more_turns = len(TURN_START.findall(theirs)) - len(TURN_START.findall(plain))
    return theirs[start:].endswith(plain[start:]) and more_turns == served.server.own_turns


def by_its_own_turns(of_the_prompt: Diagnosis) -> Diagnosis:
    told = {
        "cause": Cause.PROMPT_WORDING.value,
        "headline": "the Modelfile's `MESSAGE` turns cause it",
        "explanation": ["Run in transformers, the server's file has this fault with those turns, and not without."],
        "advice": [WITHOUT_ITS_TURNS],
    }
    return of_the_prompt.model_copy(update=told)
