"""A GitHub issue with its comments, as one text. Only `fetch_issue` contacts a host, and only GitHub's API."""

import json
import re
import time
from typing import Any

from workbench.chat.openai import items, mapping
from workbench.schema.errors import WorkbenchError
from workbench.schema.limits import MAX_PASTE_BYTES

API = "https://api.github.com"
OWN_COMMENT, OTHER_COMMENT = "### Comment by the reporter", "### Comment by someone else"
_ADDRESS = re.compile(
    r"<?(?:https?://)?(?:www\.)?github\.com/(\w[\w-]{0,38}/(?!\.+/)[\w.-]{1,100}/issues/\d{1,10})/?(?:[?#]\S*?)?>?",
    re.ASCII,
)
_PER_PAGE, _MOST_PAGES, _MOST_MOVES, _SECONDS = 100, 3, 3, 20
# An answer holds much besides the text.
_MOST_BYTES = 8 * MAX_PASTE_BYTES
_HEADERS = {"Accept": "application/vnd.github+json"}
_INSTEAD = "Paste the issue's text instead."
_REFUSALS = {
    **dict.fromkeys((403, 429), "GitHub allows this address no more requests for now."),
    **dict.fromkeys((404, 410), "GitHub has no such public issue."),
}


def issue_address(text: str) -> str | None:
    """In its plain form, if the whole text is the URL of an issue."""
    found = _ADDRESS.fullmatch(text.strip()[:1000])
    return f"https://github.com/{found[1]}" if found else None


def fetch_issue(address: str) -> str:
    """Its title, body and comments. No key is sent. Raises `WorkbenchError`."""
    if not (found := _ADDRESS.fullmatch(address.strip())):
        raise WorkbenchError("That is not an issue's address, such as https://github.com/owner/name/issues/1.")
    issue = mapping(_get(url := f"{API}/repos/{found[1]}"))
    if not isinstance(issue.get("title"), str):
        raise WorkbenchError(f"GitHub's answer is not an issue. {_INSTEAD}")
    parts = [f"# {issue['title']}", str(issue.get("body") or "")]
    for page in range(1, _MOST_PAGES + 1 if issue.get("comments") != 0 else 0):
        comments = items(_get(f"{url}/comments?per_page={_PER_PAGE}&page={page}"))
        for comment in map(mapping, comments):
            is_own = mapping(comment.get("user")).get("login") == mapping(issue.get("user")).get("login")
            parts += [OWN_COMMENT if is_own else OTHER_COMMENT, str(comment.get("body") or "")]
        if len(comments) < _PER_PAGE:
            break
    return "\n\n".join(parts).encode(errors="replace")[:MAX_PASTE_BYTES].decode(errors="ignore")


def _get(url: str) -> Any:
    import httpx

    deadline = time.monotonic() + _SECONDS
    try:
        for _ in range(_MOST_MOVES):
            with httpx.stream("GET", url, headers=_HEADERS, timeout=_SECONDS) as answer:
                # A renamed repository moves within the API. No other redirect is followed.
                if answer.is_redirect and (url := answer.headers.get("location", "")).startswith(f"{API}/"):
                    continue
                if (status := answer.status_code) != 200:
                    refusal = _REFUSALS.get(status, f"GitHub answered with status {status}.")
                    raise WorkbenchError(f"{refusal} {_INSTEAD}")
                data = bytearray()
                for chunk in answer.iter_bytes():
                    data += chunk
                    if len(data) > _MOST_BYTES or time.monotonic() > deadline:
                        raise WorkbenchError(f"GitHub's answer is too large or too slow. {_INSTEAD}")
                return json.loads(data)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, RecursionError) as error:
        raise WorkbenchError(f"GitHub's API gave no usable answer ({type(error).__name__}). {_INSTEAD}") from None
    raise WorkbenchError(f"GitHub keeps redirecting. {_INSTEAD}")
