"""The case and trace formats as JSON Schema. `python -m workbench.inputs.schemas FOLDER` writes both."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from workbench.schema.case import Case
from workbench.schema.limits import MAX_LANES
from workbench.schema.trace import FORMAT, Trace

Schema = dict[str, Any]


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        """In a lane, null and absent differ, so null is no default."""
        return {
            key: value for key, value in super().default_schema(schema).items() if (key, value) != ("default", None)
        }


def schemas() -> dict[str, str]:
    """The text of each schema, by file name."""
    documents = {"case.schema.json": _case(), "trace.schema.json": _trace()}
    return {
        name: json.dumps({"$schema": _Generator.schema_dialect} | schema, indent=1, ensure_ascii=False) + "\n"
        for name, schema in documents.items()
    }


def _case() -> Schema:
    schema = Case.model_json_schema(schema_generator=_Generator)
    schema["properties"]["lanes"]["anyOf"][0]["maxItems"] = MAX_LANES
    for settings in (schema["properties"], schema["$defs"]["Lane"]["properties"]):
        # The reader takes one value for a list of one.
        for forms in (settings[name]["anyOf"] for name in ("stop", "batch_with")):
            forms.append(forms[0]["items"])
    return dict(_with_standard_bounds(schema))


def _trace() -> Schema:
    schema = Trace.model_json_schema(schema_generator=_Generator)
    schema["properties"]["format"] = {"const": FORMAT}
    schema["required"].insert(0, "format")
    return schema


def _with_standard_bounds(schema: Any) -> Any:
    """Behind a validator, pydantic can leave a bound under its own name, which no other tool reads."""
    names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
    if isinstance(schema, dict):
        return {names.get(key, key): _with_standard_bounds(value) for key, value in schema.items()}
    return list(map(_with_standard_bounds, schema)) if isinstance(schema, list) else schema


if __name__ == "__main__":
    for file_name, text in schemas().items():
        (Path(sys.argv[1]) / file_name).write_text(text, encoding="utf-8")
