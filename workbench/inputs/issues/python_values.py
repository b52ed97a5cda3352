"""What a script's expressions come to: plain data, a call that was not made, or a name that leads nowhere."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Symbol:
    """What the script gives no value for, by its dotted name if it has one: `torch.float16`."""

    name: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """Of `model.generate(**x)`, `on` is the value of `model`, and an unknown `x` is the keyword "**"."""

    at: int
    name: str
    on: Any
    args: list[Any]
    keywords: dict[str, Any]
    # How many assignments came before it, and the calls whose `with` blocks it is in.
    assigned: int = 0
    within: tuple[str, ...] = ()

    @property
    def verb(self) -> str:
        return self.name.rpartition(".")[2]

    def full_name(self, packages: dict[str, str]) -> str:
        """`packages` holds where each imported name is from."""
        return ".".join(filter(None, (packages.get(self.name.partition(".")[0]), self.name)))[:200]

    def argument(self, index: int, *names: str) -> Any:
        named = (self.keywords[name] for name in names if name in self.keywords)
        return next(named, self.args[index] if index < len(self.args) else None)


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether a value is data throughout, with no variable or call in it."""
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return depth < 12 and all(is_plain(each, depth + 1) for each in inner)
    return value is None or isinstance(value, str | int | float)
