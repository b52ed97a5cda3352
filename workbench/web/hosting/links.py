"""A case as the `case` parameter of a link, and back."""

import base64
import json
import zlib
from typing import Any
from urllib.parse import quote

from workbench.inputs.cases import build_case
from workbench.inputs.settings_text import parse_settings
from workbench.schema.case import Case
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_LINK_CHARACTERS, MAX_PASTE_BYTES

_PACKED = "z."
_SOURCE = "The link's case"


def query_for(case: Case) -> str:
    """Plain JSON or packed, whichever is shorter."""
    text = json.dumps(_keyless(case.model_dump(mode="json")), ensure_ascii=False, separators=(",", ":"))
    data = text.encode(errors="backslashreplace")
    packed = _PACKED + base64.urlsafe_b64encode(zlib.compress(data, 9)).decode().rstrip("=")
    value = min(quote(data, safe=":,/"), packed, key=len)
    if len(value) > MAX_LINK_CHARACTERS or len(data) > MAX_PASTE_BYTES:
        raise WorkbenchError(
            f"This case is too long for a link, which holds {MAX_LINK_CHARACTERS:,} characters. Send it as a file."
        )
    return f"case={value}"


def case_in(value: str) -> Case:
    """`value` is the decoded parameter: YAML, JSON, or what `query_for` packed."""
    if len(value) > MAX_LINK_CHARACTERS:
        raise WorkbenchError(f"The link is over the limit of {MAX_LINK_CHARACTERS:,} characters. Ask for the file.")
    text = _unpacked(value.removeprefix(_PACKED)) if value.startswith(_PACKED) else value
    return build_case(_keyless(build_case(parse_settings(text, _SOURCE), _SOURCE).model_dump(mode="json")))


def _keyless(settings: dict[str, Any]) -> dict[str, Any]:
    """A link could otherwise pair the name of the reader's key with its author's server."""
    lanes = {"lanes": list(map(_keyless, settings["lanes"]))} if settings.get("lanes") else {}
    return {name: value for name, value in settings.items() if name != "api_key_env"} | lanes


def _unpacked(text: str) -> str:
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(base64.urlsafe_b64decode(text + "=="), MAX_PASTE_BYTES + 1)
        if len(data) > MAX_PASTE_BYTES:
            raise WorkbenchError(f"The link unpacks to over the limit of {MAX_PASTE_BYTES // 2**20} MiB.")
        if unpacker.eof:
            return data.decode()
    except (ValueError, zlib.error):
        pass
    raise WorkbenchError("The link is cut or damaged. Ask for it again, whole.")
