"""Commands and flags that are not written as one line: in a compose file, a list of words, a config or variables."""

import re
import shlex
from collections.abc import Iterator
from itertools import islice

import yaml

from workbench.chat.openai import items, mapping
from workbench.inputs.issues.draft import first_matches
from workbench.inputs.issues.paste import Paste

# How far a docker command, or a compose file, reaches.
REACH = 4_000

_CONTAINERS = re.compile(r"(?m)^( {0,40})(?:services|containers): *\n(?>(?:\1[ -].*\n?| *\n|#.*\n){1,200})")
_ITEM = r"""(?:str\()?(?:f?"([^"\n]{0,500})"|f?'([^'\n]{0,500})'|([\w.]{1,60}+))\)?"""
# As `subprocess` and a Dockerfile take one.
_WORDS = re.compile(rf"\[(?>\s{{0,200}}{_ITEM},(?: +#.*)?){{3,200}}+\s{{0,200}}(?:{_ITEM}\s{{0,200}})?\]")
_OF_LLAMA_CPP = re.compile(r"""\bLLAMA_ARG_(\w{1,60})(?:=|: |\n +value: )["']?([^\s"']{1,500})["']?""")
_CONFIG = re.compile(r"(?m)^(?:[a-z][\w-]{1,60}: +\S.{0,500}\n(?:#.*\n)?){2,100}")


def lines_in(paste: Paste) -> Iterator[tuple[re.Match[str], str]]:
    """Each as a command line, after what it was made from."""
    for found in first_matches(_CONTAINERS, paste.rest(), 8):
        yield from ((found, line) for line in _as_docker_commands(found[0][: 4 * REACH]))
    for found in first_matches(_WORDS, paste.rest()):
        words = re.findall(_ITEM, re.sub(r", +#.*", ",", found[0]))
        yield found, " ".join(f"${name}" if name else shlex.quote(one or other) for one, other, name in words)


def _as_docker_commands(block: str) -> Iterator[str]:
    """The containers of a compose file or a pod."""
    try:
        (containers,) = yaml.load(block, yaml.BaseLoader).values()
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return
    for container in [*mapping(containers).values(), *items(containers)][:8]:
        parts = [mapping(container).get(key) for key in ("ports", "image", "entrypoint", "command", "args")]
        # A list holds one word in each item, though people also write a flag and its value as one.
        listed = [[each] if isinstance(each, str) else items(each) for each in parts]
        texts = (word for each in listed for word in each if isinstance(word, str))
        words = (shlex.quote(word) if word.startswith("{") else word for word in texts)
        yield re.sub(r"\\?\n", " ", " ".join(["docker run", *islice(words, 400)])[:REACH])


def llama_variables(paste: Paste) -> dict[str, str]:
    """By the flag that each stands for. None if one has two values, which shows two runs."""
    found = [each for each in first_matches(_OF_LLAMA_CPP, paste.text) if "#" not in paste.line_around(each.start())[0]]
    flags = {(f"--{each[1].lower().replace('_', '-')}", each[2]) for each in found}
    if len(flags) > len(dict(flags)):
        return {}
    for each in found:
        paste.take(*each.span())
    return dict(sorted(flags))


def config_flags(file: object, paste: Paste) -> dict[str, str]:
    """Of the file that `--config` names, if one block follows that name or has a server's keys. Its keys are flags."""
    if not isinstance(file, str):
        return {}
    name, text = file.rpartition("/")[2], paste.rest()
    blocks = [
        each
        for each in first_matches(_CONFIG, text)
        if re.search(r"(?m)^\w+-[\w-]+:", each[0]) or name in paste.line_around(text.rfind("\n`", 0, each.start()))[0]
    ]
    if len(blocks) != 1:
        return {}
    paste.take(*blocks[0].span())
    pairs = re.findall(r"(?m)^([\w-]+): +(.+?)(?: +#.*)?$", blocks[0][0])
    return {f"--{name}": value.strip("\"' ") for name, value in pairs}
