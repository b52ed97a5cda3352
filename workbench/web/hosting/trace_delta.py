"""A growing trace as changes, so that sending it to another process costs linear time.

Records and lists of records are compared part by part. Whatever else a list or a dict holds is taken to be
replaced, never changed in place.
"""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


@dataclass(frozen=True)
class _Seen:
    """A copy that shares its leaves with the record, which makes comparing them quick."""

    fields: dict[str, Any]


@dataclass(frozen=True)
class _Whole:
    value: Any


@dataclass(frozen=True)
class _Tail:
    start: int
    values: list[Any]


@dataclass(frozen=True)
class _Parts:
    """By field, key or index."""

    changes: dict[Any, "Change"]


Change = _Whole | _Tail | _Parts


class Changes:
    def __init__(self) -> None:
        self._seen: Any = None

    def since_last(self, record: BaseModel) -> Change:
        """Pickle the result before the record changes again."""
        change, self._seen = _change(self._seen, record), _copy(record)
        return change or _Parts({})


def applied(old: Any, change: Change) -> Any:
    """`old` stays as it is, since the page compares what it last saw with what is new."""
    if isinstance(change, _Whole):
        return change.value
    if isinstance(change, _Tail):
        return old[: change.start] + change.values
    parts = dict(enumerate(old)) if isinstance(old, list) else dict(old)
    new = {key: applied(parts.get(key), each) for key, each in change.changes.items()}
    if isinstance(old, BaseModel):
        return old.model_copy(update=new)
    return list((parts | new).values()) if isinstance(old, list) else parts | new


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], BaseModel)


def _copy(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return _Seen({name: _copy(each) for name, each in value})
    if _holds_records(value):
        return list(map(_copy, value))
    return value.copy() if isinstance(value, list | dict) else value


def _change(seen: Any, value: Any) -> Change | None:
    if isinstance(value, BaseModel) and isinstance(seen, _Seen) and seen.fields.keys() == dict(value).keys():
        return _parts({name: _change(seen.fields[name], each) for name, each in value})
    if isinstance(seen, list) and _holds_records(value):
        if len(seen) != len(value):
            return _Whole(value)
        return _parts(dict(enumerate(map(_change, seen, value))))
    if seen == value:
        return None
    if isinstance(seen, list) and isinstance(value, list):
        return _Tail(start := _shared_length(seen, value), value[start:])
    if isinstance(seen, dict) and isinstance(value, dict) and list(value)[: len(seen)] == list(seen):
        return _Parts({key: _Whole(each) for key, each in value.items() if key not in seen or seen[key] != each})
    return _Whole(value)


def _parts(changes: dict[Any, Change | None]) -> Change | None:
    changed = {key: each for key, each in changes.items() if each}
    return _Parts(changed) if changed else None


def _shared_length(seen: list[Any], value: list[Any]) -> int:
    if value[: len(seen)] == seen:
        return len(seen)
    return next((at for at, (old, new) in enumerate(zip(seen, value, strict=False)) if old != new), len(value))
