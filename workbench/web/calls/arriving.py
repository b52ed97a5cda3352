"""What a tab needs when it opens. Nothing here starts a run."""

import re
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path
from typing import Any

from workbench.examples import EXAMPLES, FIRST_SHOWN, example_named
from workbench.inputs.traces import load_trace
from workbench.policy.public import PLANTED_BASE, PublicPolicy
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import DIAGNOSIS_BUDGET_S, MAX_LANES, PUBLIC_HISTORY_S
from workbench.schema.trace import Trace
from workbench.web.caller import Caller, call
from workbench.web.form.names import in_the_cache
from workbench.web.form.whole import DEFAULT_CASE, controls, form_of

# They come with a clone and a Space. An installed wheel has none, and offers none.
_SAMPLES = Path(__file__).parents[3] / "assets" / "reports"
_EXPIRES = (
    f"This history is this browser's own. It expires after {PUBLIC_HISTORY_S // 3600} hours, or sooner if the server "
    "restarts or is full."
)


@call
def arrive(caller: Caller) -> dict[str, Any]:
    public, history = caller.public, caller.history
    named = [each for each in public.models if "*" not in each] if public else []
    has_default = not public or _allows(public, PLANTED_BASE)
    return {
        "form": form_of(DEFAULT_CASE | ({} if has_default else {"model": next(iter(named), None)})).model_dump(),
        "controls": {
            name: each | {"meaning": re.sub(r"\[(.*?)\]\(.*?\)", r"\1", each["meaning"])}
            for name, each in controls(public).items()
        },
        "examples": {name: {"title": each.title, "report": each.report} for name, each in EXAMPLES.items()},
        "examples_run": has_default,
        "first_example": FIRST_SHOWN if public else None,
        "samples": {path.stem: path.read_text(encoding="utf-8") for path in sorted(_SAMPLES.glob("*.md"))},
        "suggestions": {"model": [each.partition("@")[0] for each in named], "adapter": []}
        if public
        else in_the_cache(),
        "public": public and {"rules": _rules(public), "endpoints": public.endpoints},
        "user": caller.user,
        "history": {"budget": history.budget, "where": _EXPIRES if public else f"It is kept in {history.folder}."},
        "grace_s": caller.server.results.grace_s,
        "budget_s": DIAGNOSIS_BUDGET_S,
        "most_lanes": MAX_LANES,
        "has_key_for": caller.tab.keyring.endpoints,
        "scan": caller.tab.scan,
    }


@call
def example(caller: Caller, name: str) -> dict[str, Any]:
    return {"form": form_of(example_named(name).case.model_dump(mode="json")).model_dump()}


@call
def recording(caller: Caller, name: str) -> dict[str, Any]:
    title, result = example_named(name).title, caller.server.results.new(caller.history)
    is_offered = not caller.public or _allows(caller.public, PLANTED_BASE)
    live = f" Choose “{title}” under Examples to see it live." if is_offered else ""
    # Diagnose adds to a trace, so each visitor gets a copy.
    result.show(_recorded(name).model_copy(deep=True), {"banner": f"Recorded example. Nothing has run.{live}"})
    return {"id": result.id}


@cache
def _recorded(name: str) -> Trace:
    with as_file(files("workbench") / "recordings" / f"{name}.json") as file:
        trace = load_trace(file)
    return trace.model_copy(update={"about": f"Recorded earlier. {trace.about}"})


def _allows(public: PublicPolicy, model: str) -> bool:
    try:
        public.admit_name("model", model, None)
    except WorkbenchError:
        return False
    return True


def _rules(public: PublicPolicy) -> str:
    return f"It loads {', '.join(f'`{entry}`' for entry in public.models)}, up to {public.max_model_gb:g} GB."
