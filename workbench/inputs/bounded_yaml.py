"""YAML and JSON that cannot grow past the limits, however their aliases and brackets are arranged."""

from typing import Any

import yaml

from workbench.schema.limits import MAX_CASE_BYTES, MAX_NESTING, MAX_SETTINGS_VALUES, MAX_YAML_ALIASES

# PyYAML's own parser explains a mistake better, and takes seconds for each megabyte.
_LONG_TEXT = 2**16


class TooLargeError(ValueError):
    """Its text completes a sentence that begins with the source's name."""


def _check(depth: int, values: int, characters: int = 0) -> None:
    if depth > MAX_NESTING:
        raise TooLargeError(f"is nested too deeply: the limit is {MAX_NESTING} levels")
    if values > MAX_SETTINGS_VALUES:
        raise TooLargeError(f"holds over the limit of {MAX_SETTINGS_VALUES:,} values, counting what aliases repeat")
    if characters > MAX_CASE_BYTES:
        raise TooLargeError(f"is over the limit of {MAX_CASE_BYTES // 2**20} MiB, counting what aliases repeat")


class BoundedLoader(yaml.SafeLoader):
    """Counts an alias as all that it stands for, before anything is built."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        if len(text) > _LONG_TEXT and yaml.__with_libyaml__:
            fast = yaml.CSafeLoader(text)
            vars(self).update(check_event=fast.check_event, peek_event=fast.peek_event, get_event=fast.get_event)
        self._depth = self._values = self._characters = self._aliases = 0
        self._sizes: dict[str, tuple[int, int]] = {}

    def get_single_node(self) -> yaml.Node | None:
        try:
            return super().get_single_node()
        except yaml.MarkedYAMLError as error:
            # libyaml reads ahead, and can reach its own limit first.
            if "nesting depth" in str(error.problem):
                _check(MAX_NESTING + 1, 0)
            raise

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            self._count_alias(str(event.anchor))
            return node
        values, characters = self._values, self._characters
        self._depth, self._values = self._depth + 1, self._values + 1
        self._characters += len(getattr(event, "value", ""))
        _check(self._depth, self._values, self._characters)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor:
            self._sizes[event.anchor] = self._values - values, self._characters - characters
        return node

    def _count_alias(self, anchor: str) -> None:
        if anchor not in self._sizes:
            raise TooLargeError("has an alias inside the value that it stands for, which never ends")
        self._aliases += 1
        if self._aliases > MAX_YAML_ALIASES:
            raise TooLargeError(f"has over the limit of {MAX_YAML_ALIASES:,} aliases")
        values, characters = self._sizes[anchor]
        self._values, self._characters = self._values + values, self._characters + characters
        _check(self._depth, self._values, self._characters)


def check_shape(value: object) -> None:
    """The same limits for what is already parsed. Aliases within aliases can nest deeper than their text."""
    level, depth, values = [value], 0, 0
    while level:
        depth, values = depth + 1, values + len(level)
        _check(depth, values)
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [child for children in inner for child in children]
