"""Settings as YAML or JSON text."""

import json
import re
from typing import Any, ClassVar

import yaml

from workbench.inputs.bounded_yaml import BoundedLoader, TooLargeError, check_shape
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_CASE_BYTES, MAX_NESTING
from workbench.schema.settings import TRAITS
from workbench.text.fences import unfenced

_INT = "tag:yaml.org,2002:int"
_STR = "tag:yaml.org,2002:str"
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}


class _Loader(BoundedLoader):
    """Leaves plain values as text for the case to convert, so `name: off` and `prompt: 1.10` stay as typed."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if node.tag not in _PLAIN_TAGS:
            raise yaml.MarkedYAMLError(problem="settings take no such tag", problem_mark=node.start_mark)
        try:
            return super().construct_object(node, deep)
        except (LookupError, TypeError, ValueError) as error:
            raise yaml.MarkedYAMLError(problem="a value does not fit its tag", problem_mark=node.start_mark) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.tag != _STR or not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=_given_twice(key.value), problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value in ("stop", "force", "prefix") and isinstance(value, yaml.SequenceNode):
                _mark_token_ids(value.value)
            elif key.value == "tool_calls" or (key.value in TRAITS and TRAITS[key.value].is_data):
                _mark_usual_types(value, set())
            elif key.value == "expect" and isinstance(value, yaml.MappingNode):
                for check in (each for name, each in value.value if name.value in ("json", "ends")):
                    _mark_usual_types(check, set())
            elif key.value == "stop":
                _mark_token_ids([value])
        return super().construct_mapping(node, deep)


def _mark_token_ids(nodes: list[yaml.Node]) -> None:
    for node in nodes:
        plain = isinstance(node, yaml.ScalarNode) and not node.style
        if plain and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", node.value):
            node.tag = _INT


def _mark_usual_types(node: yaml.Node, seen: set[int]) -> None:
    """Tools and their arguments are data that is passed on, so numbers and flags must stay such."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.ScalarNode):
        if (
            not node.style
            and node.tag == _STR
            and re.fullmatch(r"(?i)true|false|-?\d+(\.\d*)?(e[-+]?\d+)?", node.value)
        ):
            kind = "bool" if node.value.isalpha() else "int" if node.value.lstrip("-").isdecimal() else "float"
            node.tag = f"tag:yaml.org,2002:{kind}"
        return
    for child in node.value:
        _mark_usual_types(child[1] if isinstance(child, tuple) else child, seen)


def _given_twice(name: str) -> str:
    return f"`{name}` is given twice"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for name, value in pairs:
        if name in mapping:
            raise ValueError(_given_twice(name))
        mapping[name] = value
    return mapping


def _parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError:
        pass
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        if (tidied := _tidied(text)) == text:
            raise
        return _parse(tidied)


def _tidied(text: str) -> str:
    """Without what copying from a page or an editor adds. Only for text that does not parse as it is."""
    text = unfenced(text)
    if text.lstrip().startswith(("{", "//")):
        text = re.sub(r"(?m)^[ \t]*//.*", "", text)
    text = re.sub(r"(?m)^[ \t\xa0]+", lambda indent: indent[0].replace("\t", "  ").replace("\xa0", " "), text)
    return re.sub(r"(?m)^([ -]*\w+:)[\t\xa0]+", r"\1 ", text)


def parse_settings(text: str, source: str) -> dict[str, Any]:
    """The mapping that `text` holds, not yet checked as a case. `source` names it in errors."""
    if len(text) > MAX_CASE_BYTES:
        raise WorkbenchError(f"{source} is over the limit of {MAX_CASE_BYTES // 2**20} MiB. Shorten it.")
    try:
        check_shape(settings := _parse(text))
    except TooLargeError as error:
        raise WorkbenchError(f"{source} {error}. Simplify it.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise WorkbenchError(
            f"{source}{line}: not valid YAML: {error.problem}. Check the indentation, and put text that "
            "holds a colon, a brace or a backslash in single quotes."
        ) from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise WorkbenchError(f"{source} cannot be read: {str(error).splitlines()[0]}.") from error
    except RecursionError as error:
        raise WorkbenchError(f"{source} is nested too deeply: the limit is {MAX_NESTING} levels.") from error
    if settings is None:
        return {}
    if not isinstance(settings, dict):
        raise WorkbenchError(f"{source} should hold settings, one `name: value` a line.")
    return settings


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes keep every kind of line break.
        return self.represent_scalar(_STR, text, style=None if text.isprintable() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def format_settings(settings: dict[str, Any]) -> str:
    if not settings:
        return ""
    return yaml.dump(settings, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30)
