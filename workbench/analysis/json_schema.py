"""Whether JSON fits a schema that the user gave. Nothing is fetched, and none of its regular expressions is run."""

import json
from typing import Any

from workbench.chat.tool_calls import functions_in
from workbench.schema.trace import CallMade
from workbench.text.display import shortened


def call_problem(call: CallMade, tools: object) -> str | None:
    offered = functions_in(tools)
    if offered and call.name not in offered:
        return f"the tools are {shortened(', '.join(offered), 200)}"
    if not isinstance(call.arguments, dict):
        return "its arguments are not a JSON object"
    return schema_problem(call.arguments, offered.get(call.name, {}).get("parameters"))


def schema_problem(value: Any, schema: Any) -> str | None:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    if not isinstance(schema, dict) or "patternProperties" in str(schema):
        return None
    # `$schema` would bring back the stock validator, with its patterns.
    schema = json.loads(json.dumps(schema).replace('"$schema":', '"$comment":'))
    validator = validators.extend(Draft202012Validator, {"pattern": lambda *_: ()})
    try:
        error = next(validator(schema, registry=Registry()).iter_errors(value), None)
    except Exception:
        # A schema that is itself broken says nothing about the value.
        return None
    place = ".".join(map(str, error.absolute_path)) if error else ""
    return shortened(f"in `{place}`, {error.message}" if place else error.message, 200) if error else None
