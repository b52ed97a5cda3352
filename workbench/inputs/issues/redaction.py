"""Take keys out of a report before anything reads it, so that no reader can pass one on."""

import re

REMOVED = "KEY_REMOVED"
_VALUE = r"""(?P<key>[^\s"'`“”‘’\\,;&^<>(){}\[\]\x80-\U0010ffff]{1,4096}+)(?![(\[])"""
# In Unicode, "k", "s" and "i" have cases outside ASCII, and `_VALUE` would leave them out.
_ANY_CASE = re.IGNORECASE | re.ASCII
_QUOTE = r"""[\\^`]{0,3}["'“”‘’`]?"""
_IS = rf"{_QUOTE}\]?[ \t]{{0,8}}[:=：][ \t]{{0,8}}{_QUOTE}"
_NAMES = (
    r"api[-_]?key|(?:secret|access|private|subscription|auth|openai)[-_]?key|(?<=_)secret|passw(?:or)?d"
    r"|(?:hf|hub|access|auth|api|bearer|session|refresh|github|modelscope)[-_]?token|cookie"
)
# Whatever follows these is a key.
_SURE = [
    re.compile(pattern, _ANY_CASE)
    for pattern in (
        rf"authorization{_IS}(?>(?:(?:bearer|basic|token|key)[ \t]{{1,8}})?){_VALUE}",
        rf"(?:{_NAMES}){_IS}{_VALUE}",
        rf"--(?:(?:[a-z]{{1,12}}+[-_])?(?:{_NAMES})|token|key|oauth2-bearer)[ =]{_QUOTE}{_VALUE}",
        rf"(?:\s-u|--user)[ =]{_QUOTE}[\w.@-]{{0,64}}:{_VALUE}",
        r"://[^\s/:@]{0,128}:(?P<key>[^\s/\"']{1,256})@",
        r"://(?P<key>[^\s/:@\"']{8,256})@",
        rf"[?&](?:key|token|secret|sig|signature|code|auth){_IS}{_VALUE}",
    )
]
# These are ordinary words too, so the value must look like a key.
_MAYBE = re.compile(
    rf"(?:bearer |(?:(?<![a-z])(?:key|token|secret)|密钥|令牌)(?:{_IS}|(?: is | ?[是为] ?){_QUOTE})){_VALUE}", _ANY_CASE
)
_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:sk-[\w*-]{8,}+|(?:hf|gsk|gh[pousr])_[A-Za-z0-9]{16,}+|(?:github_pat_|xai-|nvapi-|AIza)[\w-]{20,}+"
    r"|AKIA[A-Z0-9]{16}|eyJ[\w-]{8,2048}+\.[\w-]{8,}+\.?[\w-]*+)",
    re.ASCII,
)
_ASSIGNED = re.compile(r"""(?m)^[ \t>]*+(?:export )?(\w++) ?= ?["']?([^\s"']++)""")
_NO_KEY = {"empty", "none", "null", "true", "false", "str", "dummy", "ollama", "not-needed", "no-key", "env", "bearer"}
_MOST_SOUGHT_ELSEWHERE = 64


class Redaction:
    def __init__(self, text: str) -> None:
        keys = dict.fromkeys(match["key"] for pattern in (*_SURE, _MAYBE) for match in pattern.finditer(text))
        # What stands in a key's place may be a variable that holds it.
        keys |= {value: None for name, value in _ASSIGNED.findall(text) if name in keys or f"${name}" in keys}
        sought = [key.rstrip(".") for key in keys if _looks_like_a_key(key)][:_MOST_SOUGHT_ELSEWHERE]
        # Servers repeat a key in their errors, and people in their prose.
        self._sought = sorted(sought, key=len, reverse=True)

    def applied(self, text: str) -> str:
        for pattern in _SURE:
            text = pattern.sub(lambda match: match[0] if match["key"].lower() in _NO_KEY else _without(match), text)
        text = _MAYBE.sub(lambda match: _without(match) if _looks_like_a_key(match["key"]) else match[0], text)
        text = _SHAPES.sub(REMOVED, text)
        for key in self._sought:
            text = text.replace(key, REMOVED)
        return text


def _without(match: re.Match[str]) -> str:
    start, end = (offset - match.start() for offset in match.span("key"))
    return match[0][:start] + REMOVED + match[0][end:]


def _looks_like_a_key(value: str) -> bool:
    value = value.rstrip(".")
    is_a_name = re.fullmatch(r"\$?[A-Za-z]+(?:[_.][A-Za-z]+)+", value) or value.lower() in _NO_KEY
    mixed = re.search(r"[\d-]", value) and re.search("[A-Za-z]", value)
    return not is_a_name and len(set(value)) > 3 and len(value) >= (7 if mixed else 16)
