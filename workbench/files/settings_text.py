"""Settings as YAML or JSON text."""

import json
import re
from typing import Any, ClassVar

import yaml

from workbench.errors import WorkbenchError

_INT = "tag:yaml.org,2002:int"
_STR = "tag:yaml.org,2002:str"
_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _Loader(yaml.SafeLoader):
    """Leaves plain values as text for the case to convert, so `name: off` and `prompt: 1.10` stay as typed."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if key.tag != _STR:
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=_given_twice(key.value), problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value in ("stop", "force", "prefix") and isinstance(value, yaml.SequenceNode):
                _mark_token_ids(value.value)
            elif key.value == "tool_calls":
                _mark_usual_types(value, set())
            elif key.value == "stop":
                _mark_token_ids([value])
        return super().construct_mapping(node, deep)


def _mark_token_ids(nodes: list[yaml.Node]) -> None:
    for node in nodes:
        plain = isinstance(node, yaml.ScalarNode) and node.style is None
        if plain and re.fullmatch(r"0|-?[1-9][0-9]{0,17}", node.value):
            node.tag = _INT


def _mark_usual_types(node: yaml.Node, seen: set[int]) -> None:
    """A tool's arguments are data that the template writes out, so numbers and flags must stay such."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.ScalarNode):
        if node.style is None and node.tag == _STR and re.fullmatch(r"true|false|-?\d+(\.\d+)?", node.value):
            node.tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, node.value, (True, False))  # type: ignore[no-untyped-call]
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
    text = re.sub(r"\A\s*```\w*[ \t]*(\r?\n.*?)\n```\s*\Z", r"\1", text, flags=re.DOTALL)
    if text.lstrip().startswith(("{", "//")):
        text = re.sub(r"(?m)^[ \t]*//.*", "", text)
    text = re.sub(r"(?m)^[ \t\xa0]+", lambda indent: indent[0].replace("\t", "  ").replace("\xa0", " "), text)
    return re.sub(r"(?m)^([ -]*\w+:)[\t\xa0]+", r"\1 ", text)


def parse_settings(text: str, source: str) -> dict[str, Any]:
    """The mapping that `text` holds, not yet checked as a case. `source` names it in errors."""
    try:
        settings = _parse(text)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise WorkbenchError(
            f"{source}{line}: not valid YAML: {error.problem}. Check the indentation, and put text that "
            "holds a colon, a brace or a backslash in single quotes."
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        raise WorkbenchError(f"{source} cannot be read: {str(error).splitlines()[0]}.") from error
    except RecursionError as error:
        raise WorkbenchError(f"{source} is nested too deeply to be settings.") from error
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
