"""The reporter's versions and GPU, from a package list, a tool's own printout, or prose."""

import re
from collections.abc import Iterator
from itertools import islice

from workbench.inputs.issues.draft import ParseState
from workbench.inputs.issues.judgements import Said, clauses
from workbench.inputs.issues.paste import Paste

# Those that bear on generation. The rest of a package list is left out.
_PACKAGES = (
    "llama[-_ ]?factory|llmtuner|opencompass|lm[-_]eval|transformers|tokenizers|sentencepiece|tiktoken|(?:py)?torch"
    "|peft|accelerate|bitsandbytes|flash[-_]attn|flashinfer|xformers|triton|auto[-_]gptq|gptqmodel|autoawq|optimum"
    "|mlx[-_]v?lm|ms[-_]swift|unsloth|vllm|sglang|lmdeploy|ollama|llama[-_]cpp[-_]python|(?:qwen|chatglm)[-_.]cpp|openai|python|cuda"
)
_SPELLINGS = {"pytorch": "torch", "llama-factory": "llamafactory", "llmtuner": "llamafactory"}
_VERSION = re.compile(
    rf"(?<![a-z0-9_/.-])(?:vllm/)?({_PACKAGES})(?:-openai|\[[\w,]{{1,40}}\])?"
    r"""(?P<between>(?>(?:[ \t'"`*|:：=,(@-]{1,60}+|versi[oó]ne?|vers[aã]o"""
    r"""|版本[是为号]?|的|バージョン|버전|верси[яи]|is |GPU\?\)|\nVersion|(?<=version)\n\n){0,6}))"""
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
# What a prompt says of versions is not the reporter's set-up, nor is a comment or a checklist.
_NOT_THEIRS = re.compile(
    r"""(?m)(?:content|prompt)\\?["']?[ \t]{0,4}[:=].*|^[ \t]*+# ?[\w-]++==.*|^[\w ]{1,40}= .{0,80}? # .*"""
    r"|^[-*] \[[ xX]\].*"
)
_PACKAGE_OR_NUMBER = re.compile(
    rf"(?i)(?<![\w/.-])(?:({_PACKAGES})\b|v?(\d{{1,3}}(?:\.\d{{1,3}}){{1,2}}(?:\.post\d)?)(?![\w%]|\.\d))", re.ASCII
)
_BUILD = re.compile(r"(?m)^\s{0,8}(?:version|build): (\d{3,5}) \([0-9a-f]{7,12}\)")
_BEFORE_A_VERSION = rf"(?i)(?:{_PACKAGES}|\b(?:to|in|on|with|from|since|version)|^|到)\W*$"
_MOST_LINES = 1_000
_BEFORE_A_CHANGE = re.compile(r"(?i)(?:from|从) ?(?:[\w-]+[ =]{1,2})?$")


def _package(name: str) -> str:
    return _SPELLINGS.get(name := re.sub("[_ .]", "-", name.lower()), name)


def _judged_versions(line: str) -> Iterator[tuple[str, str, Said]]:
    """A bare number belongs to the package that the line named last."""
    package = ""
    for words, said in clauses(line):
        for found in _PACKAGE_OR_NUMBER.finditer(words):
            package, before = _package(found[1]) if found[1] else package, words[: found.start()]
            # "other==1.2.3" is the version of a package that is not kept.
            package = (
                "" if found[2] and re.search(r"\w==$", before) and not re.search(_BEFORE_A_VERSION, before) else package
            )
            is_a_version = found[2] and (found[2].count(".") > 1 or re.search(_BEFORE_A_VERSION, before))
            if package and is_a_version and _BEFORE_A_CHANGE.search(before):
                yield package, found[2], Said.FAILS if said is Said.WORKS else Said.WORKS
            elif package and is_a_version and (said or re.search(r"(?i)(?:grad|updat).*to \S*$|升级到", before)):
                yield package, found[2], said or Said.FAILS


def _versions(text: str, draft: ParseState) -> dict[str, str]:
    """Of each package, the one that fails. One that is said to work stays only if the report also states it."""
    seen, working = dict[str, list[str]](), dict[str, list[str]]()
    blamed = set()
    # A listing is surer than a sentence.
    for found in sorted(
        islice(_VERSION.finditer(text), _MOST_LINES), key=lambda each: each["between"] in ("", " ", "-")
    ):
        seen.setdefault(_package(found[1]), []).append(found[3])
    for line in islice((each for each in text.split("\n") if re.search(r"\d\.\d", each)), _MOST_LINES):
        for package, version, said in _judged_versions(line):
            known = seen.setdefault(package, [])
            # "Ubuntu 22.04.1" after "vLLM 0.6.3" is no release of vLLM.
            if known and abs(int(version.partition(".")[0]) - int(known[0].partition(".")[0])) > 1:
                continue
            if said is Said.WORKS:
                working.setdefault(package, []).append(version)
            elif said is Said.FAILS:
                known.append(version)
                blamed.add((package, version))
    versions = {"llama.cpp": f"b{build[1]}"} if (build := _BUILD.search(text)) else {}
    for package, known in seen.items():
        good = [each for each in working.get(package, []) if (package, each) not in blamed]
        failing = [each for each in known if each not in good or (set(known) == {each} and len(known) > len(good))]
        versions |= {package: failing[0]} if failing else {}
        if good := [each for each in dict.fromkeys(good) if each not in failing]:
            fails = f"The case keeps {failing[0]}." if failing else "The one that fails is not named."
            draft.compared.append(f"{package} {', '.join(good)} is said to work. {fails}")
            draft.signs |= {"release"} if failing else set()
        if others := ", ".join(sorted({each for each in failing if not failing[0].startswith(each)})):
            draft.assumed.append(
                f"{package} {failing[0]} is taken for the one that fails. The report also has {others}."
            )
    return versions


def read_environment(paste: Paste, draft: ParseState) -> None:
    text = _NOT_THEIRS.sub("", paste.text)
    if versions := _versions(text, draft):
        draft.reported["versions"] = versions
        draft.read.append("Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items()))
    named = (each[1].strip() for each in _NAMED_GPU.finditer(text) if re.search(r"\d|TITAN", each[1]))
    if gpu := next(named, None) or next((each[0] for each in _GPU.finditer(text)), None):
        draft.reported["gpu"] = gpu
        draft.read.append(f"GPU: {gpu}")
