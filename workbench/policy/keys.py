"""Keys for servers. Each is tied to the one host that its owner meant it for."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.settings import Settings


@dataclass(frozen=True)
class KeyUse:
    """A host that gets a key, and the variable that holds it. Without a variable, the key was typed in."""

    origin: str
    variable: str | None = None

    @property
    def question(self) -> str:
        return f"This case asks to send the environment variable {self.variable} to {self.origin}."


@dataclass(frozen=True)
class Keys:
    _values: Mapping[KeyUse, str] = field(default_factory=dict, repr=False)

    def with_typed(self, endpoint: str, key: str) -> "Keys":
        return Keys({**self._values, KeyUse(parse_endpoint(endpoint).origin): _usable(key, "The key")})

    def with_approved(self, uses: Iterable[KeyUse]) -> "Keys":
        """The only place where the environment is read for a case."""
        return Keys({**self._values, **{use: _from_environment(use.variable or "") for use in uses}})

    def of(self, settings: Settings) -> str | None:
        use = _use(settings)
        return self._values.get(use) or self._values.get(KeyUse(use.origin))

    def unapproved(self, lanes: Iterable[Settings]) -> list[KeyUse]:
        asking = (each for each in lanes if each.endpoint and each.api_key_env)
        return list(dict.fromkeys(_use(each) for each in asking if self.of(each) is None))


def keys_for(by_endpoint: Mapping[str, str]) -> Keys:
    keys = Keys()
    for endpoint, key in by_endpoint.items():
        keys = keys.with_typed(endpoint, key)
    return keys


def _use(settings: Settings) -> KeyUse:
    return KeyUse(parse_endpoint(settings.endpoint or "").origin, settings.api_key_env)


def _from_environment(variable: str) -> str:
    if not os.environ.get(variable, "").strip():
        raise WorkbenchError(f"`api_key_env` names {variable}, which is not set. Set it to the server's key.")
    return _usable(os.environ[variable], f"The key in {variable}")


def _usable(key: str, what: str) -> str:
    key = key.strip().removeprefix("Bearer ")
    if not (key.isascii() and key.isprintable()):
        raise WorkbenchError(f"{what} holds a line break or a character that no HTTP header can carry. Copy it again.")
    return key
