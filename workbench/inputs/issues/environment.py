"""The reporter's versions and GPU, from a package list, a tool's own printout, or prose."""

import re

from workbench.inputs.issues.draft import ParseState
from workbench.inputs.issues.paste import Paste

# Those that bear on generation. The rest of a package list is left out.
_PACKAGES = (
    "llama[-_ ]?factory|llmtuner|opencompass|lm[-_]eval|transformers|tokenizers|sentencepiece|tiktoken|(?:py)?torch"
    "|peft|accelerate|bitsandbytes|flash[-_]attn|flashinfer|xformers|triton|auto[-_]gptq|gptqmodel|autoawq|optimum"
    "|unsloth|vllm|sglang|lmdeploy|ollama|llama[-_]cpp[-_]python|(?:qwen|chatglm)[-_.]cpp|openai|python|cuda"
)
_SPELLINGS = {"pytorch": "torch", "llama-factory": "llamafactory", "llmtuner": "llamafactory"}
_VERSION = re.compile(
    rf"(?<![a-z0-9_/.-])(?:vllm/)?({_PACKAGES})(?:-openai|\[[\w,]{{1,40}}\])?"
    r"""(?P<between>(?>(?:[ \t'"`*|:：=,(@-]{1,60}+|versi[oó]ne?|vers[aã]o"""
    r"""|版本[是为号]?|的|バージョン|버전|верси[яи]|is |GPU\?\)|\nVersion){0,6}))"""
    r"v?(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?(?>(?:[.+]?[a-z][a-z0-9]{0,16}|\+[a-z0-9]{1,16}){0,4}))(?![a-z0-9])",
    re.IGNORECASE,
)
_CARD = (
    r"(?:(?:NVIDIA|Tesla|GeForce|Quadro|AMD|Instinct|Radeon) ){0,3}"
    r"(?:[RG]TX ?(?:PRO )?A?\d{3,4}(?: ?(?:Ti|SUPER|D\b|Ada))?|[AHV]100S?|[AH]800|G?H200?|B200|A10G?|A[34]0|A[456]000"
    r"|L40S?|L20|L4|T4|P100|P40|K80|MI\d{3}X?|RX ?\d{4}(?: XTX?)?|(?:Ascend ?)?910B\d?|Apple M\d(?: (?:Pro|Max|Ultra))?"
    r"|(?<![\d.=:])(?<![=:] )[2-5]0[6-9]0 ?Ti|(?<![\d.=:])(?<![=:] )[345]090)"
    r"(?:[ -](?:SXM\d?|PCIE|PCIe|NVL|HBM\de?|\d{2,3} ?GB?)){0,3}"
)
_GPU = re.compile(rf"(?:(?<![A-Za-z0-9_/.-])|(?<=\dx)){_CARD}(?![A-Za-z0-9_/])")
_NAMED_GPU = re.compile(
    r"""(?im)(?:^|[{,] ?)[ \t*'"-]{0,8}(?:[GN]PU|显卡)(?: ?(?:type|model|name|型号|[\d,]{1,40}))?"""
    r"""['"*]{0,2} ?[:：][ *'"]{0,4}"""
    r"""([A-Za-z][\w ()./-]{2,60})"""
)
# What a prompt says of versions is not the reporter's set-up, nor is a line that is commented out.
_NOT_THEIRS = re.compile(r"""(?m)(?:content|prompt)\\?["']?[ \t]{0,4}[:=][^\n]*+|^[ \t]*+#[ ]?[\w-]++==[^\n]*+""")


def read_environment(paste: Paste, draft: ParseState) -> None:
    text = _NOT_THEIRS.sub("", paste.text)
    versions: dict[str, str] = {}
    # A listing is surer than a sentence, which may speak of another version that works.
    for found in sorted(_VERSION.finditer(text), key=lambda each: each["between"] in ("", " ", "-")):
        name = re.sub("[_ .]", "-", found[1].lower())
        versions.setdefault(_SPELLINGS.get(name, name), found[3])
    if versions:
        draft.reported["versions"] = versions
        draft.read.append("Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items()))
    named = (each[1].strip() for each in _NAMED_GPU.finditer(text) if re.search(r"\d|TITAN", each[1]))
    if gpu := next(named, None) or next((each[0] for each in _GPU.finditer(text)), None):
        draft.reported["gpu"] = gpu
        draft.read.append(f"GPU: {gpu}")
