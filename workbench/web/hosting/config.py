"""What the owner decides, by flags or by environment variables. A flag wins."""

import math
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from workbench.policy.access import Access
from workbench.policy.public import DEFAULT_MODELS, PublicPolicy, is_folder_entry
from workbench.schema.endpoints import parse_endpoint
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import PUBLIC_MODEL_GB
from workbench.web.hosting.origins import is_loopback

_LOOPBACK = "127.0.0.1"
_PATTERN = re.compile(r"[\w.*-]+(/[\w.*-]+)?(@[\w./*-]+)?", re.ASCII)


@dataclass(frozen=True)
class ServerConfig:
    access: Access
    logins: list[tuple[str, str]] = field(default_factory=list, repr=False)
    share: bool = False
    host: str = _LOOPBACK
    # Names other than loopback's under which the page is reached.
    hosts: list[str] = field(default_factory=list)
    # The login was made up, and has to be shown to the owner.
    made_login: bool = False


def read_server_config(
    *,
    host: str | None = None,
    hosts: Sequence[str] = (),
    public: bool = False,
    share: bool = False,
    models: Sequence[str] = (),
    max_model_gb: float | None = None,
    endpoints: Sequence[str] = (),
    logins: Sequence[str] = (),
    trust_remote_code: bool = False,
) -> ServerConfig:
    share = share or os.environ.get("GRADIO_SHARE", "").lower() == "true"
    models, endpoints = _listed(models, "WORKBENCH_MODELS"), _listed(endpoints, "WORKBENCH_ENDPOINTS")
    cap = os.environ.get("WORKBENCH_MAX_MODEL_GB", "").strip() if max_model_gb is None else str(max_model_gb)
    pairs = [_login(each) for each in logins or os.environ.get("WORKBENCH_LOGIN", "").splitlines() if each.strip()]
    host = host or os.environ.get("GRADIO_SERVER_NAME") or _LOOPBACK
    names = [_host(each) for each in _listed(hosts, "WORKBENCH_HOSTS") + _listed((), "SPACE_HOST")]
    if not (public or share or os.environ.get("SPACE_ID") or is_on("WORKBENCH_PUBLIC")):
        if models or endpoints or cap:
            raise WorkbenchError(
                "Allowed models, allowed endpoints and the size cap hold only in public mode. Add --public, or set "
                "WORKBENCH_PUBLIC=1."
            )
        # Whoever reaches this page can open any folder and contact any server.
        made = [] if pairs or is_loopback(host) else [("workbench", secrets.token_urlsafe(12))]
        return ServerConfig(Access(trust_remote_code), pairs or made, False, host, names, bool(made))
    if trust_remote_code:
        raise WorkbenchError("A public workbench never runs remote code. Remove --trust-remote-code.")
    policy = PublicPolicy(tuple(map(_model, models)) or DEFAULT_MODELS, _cap(cap), tuple(map(_endpoint, endpoints)))
    return ServerConfig(Access(public=policy), pairs, share, host, names)


def is_on(variable: str) -> bool:
    """Anything but a plain no is a yes, so that a slip cannot leave a server open."""
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def _listed(given: Sequence[str], variable: str) -> list[str]:
    parts = ",".join(given).split(",") if given else re.split(r"[,\s]", os.environ.get(variable, ""))
    return [part.strip() for part in parts if part.strip()]


def _model(entry: str) -> str:
    if is_folder_entry(entry) and not os.path.exists(entry):  # noqa: PTH110 (may be overlong)
        raise WorkbenchError(f"The allowed model {entry} is not a folder or a GGUF file. Check the path.")
    if not (is_folder_entry(entry) or _PATTERN.fullmatch(entry)):
        raise WorkbenchError(
            f"The allowed model {entry} should be a Hub id such as owner/name, owner/* or owner/name@revision, or a "
            "folder that starts with / or ./."
        )
    return entry


def _cap(text: str) -> float:
    try:
        if 0 < (cap := float(text or PUBLIC_MODEL_GB)) < math.inf:
            return cap
    except ValueError:
        pass
    raise WorkbenchError(f"The size cap is {text}. Give a number of gigabytes above 0, such as {PUBLIC_MODEL_GB}.")


def _endpoint(text: str) -> str:
    try:
        return parse_endpoint(text).base
    except ValueError as error:
        raise WorkbenchError(f"An allowed endpoint {error}.") from None


def _host(text: str) -> str:
    try:
        parse_endpoint(text)
    except ValueError:
        raise WorkbenchError(f"The allowed host {text} should be a name such as workbench.example.org.") from None
    return urlsplit(text if "://" in text else f"//{text}").netloc.lower()


def _login(text: str) -> tuple[str, str]:
    user, _, password = text.partition(":")
    if not (user.strip() and password):
        raise WorkbenchError("A login should be USER:PASSWORD, with neither part empty.")
    return user.strip(), password
