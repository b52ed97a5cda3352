"""UTF-8 that shows as one character a byte: read as Latin-1 or Windows-1252, or left in a vocabulary's spelling."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from workbench.analysis.catalogue import MOJIBAKE, UNDECODED_TOKENS
from workbench.analysis.markers import is_in_code
from workbench.analysis.text_finding import in_text, quotation
from workbench.schema.trace import Finding
from workbench.text.vocabulary import BYTE_OF

_WESTERN = {chr(byte): byte for byte in range(0x80, 0x100)}
_WESTERN |= {each: byte for byte in range(0x80, 0xA0) if (each := bytes([byte]).decode("cp1252", "ignore"))}
_BYTES = BYTE_OF | _WESTERN
_INNER = "[{}]".format("".join(each for each, byte in _BYTES.items() if 0x80 <= byte < 0xC0))
_RUN = re.compile(rf"(?=[Â-ô]{_INNER})(?:[Â-ß]{_INNER}|[à-ï]{_INNER}{{2}}|[ð-ô]{_INNER}{{3}})+")
# One character could be chance, as in „groß“ or « café ». A dash, an emoji or an accent in a word is not.
_SURE_ALONE = re.compile("â[€\x80Ģ]|ð[Ÿ\x9fŁ]|(?<=[a-z])Ã")
_ABOUT_ENCODINGS = re.compile(
    r"(?i)encod|mojibake|char(?:acter )?set|utf-?8|latin.?1|1252|token|编码|文字化け|кодировк"
)
_MOST_RUNS = 16


def misread_bytes(text: str, prompt: str | None) -> Iterator[Finding]:
    for run in () if text.isascii() else islice(_RUN.finditer(text), _MOST_RUNS):
        meant = bytes(map(_BYTES.__getitem__, run[0])).decode(errors="ignore")
        is_sure = len(meant) > 1 or (meant and _SURE_ALONE.match(text, run.start()))
        is_unassigned = "Cn" in map(unicodedata.category, meant)
        if not is_sure or is_unassigned or is_in_code(text, run.start()) or _RUN.search(prompt or ""):
            continue
        if _ABOUT_ENCODINGS.search(f"{prompt or ''} {text}"):
            return
        is_western = set(run[0]) <= _WESTERN.keys()
        how = "read as Latin-1 or Windows-1252" if is_western else "as a vocabulary spells it"
        message = f"{quotation(run[0])} is the UTF-8 of {quotation(meant)}, {how}."
        yield in_text(MOJIBAKE if is_western else UNDECODED_TOKENS, range(*run.span()), message, "not decoded")
        return
