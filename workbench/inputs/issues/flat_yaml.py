"""Runs of `name: value` lines among prose, read line by line so that one bad line does not lose the rest."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import yaml

_PAIR = re.compile(r"([ \t]*+)`{0,3}([a-z][a-z0-9_]{0,60}+)[ \t]*+[:：](?!//)[ \t\xa0]*+(.*)")


@dataclass
class Block:
    start: int
    end: int = 0
    values: dict[str, str] = field(default_factory=dict)
    commented_out: list[str] = field(default_factory=list)


def blocks_in(text: str, known: Collection[str]) -> Iterator[Block]:
    """A name without an underscore may be a word of prose, so it must be `known`."""
    run_together = re.compile(rf" (?=(?:{'|'.join(known)}): )")
    block, at, after_a_gap, comments = Block(0), 0, False, list[str]()
    lines = text.split("\n")
    for number, line in enumerate(lines):
        start, at = at, at + len(line) + 1
        if start < block.end:
            continue
        pair = _PAIR.match(line)
        if not line.strip() or line.lstrip().startswith("#"):
            if (old := _PAIR.match(line.lstrip(" \t#"))) and old[2] in known:
                comments.append(old[2])
            after_a_gap = True
        elif pair and (pair[2] in known or "_" in pair[2]):
            if not block.values or (pair[2] in block.values and (after_a_gap or pair[2] == next(iter(block.values)))):
                yield from filter(_has_values, [block])
                block = Block(start)
            block.end, after_a_gap = at - 1, False
            block.commented_out += comments
            comments = []
            if more := _continuation(lines, number, pair):
                block.end += sum(len(each) + 1 for each in more)
                block.values[pair[2]] = _value("\n".join([pair[3], *more]))
                continue
            plain = not pair[3].startswith(tuple("\"'“‘"))
            for part in run_together.split(line.partition(" #")[0]) if plain else [line]:
                if each := _PAIR.match(part):
                    block.values[each[2]] = _value(each[3])
        elif block.values:
            block.commented_out += comments
            yield block
            block, comments = Block(0), []
    block.commented_out += comments
    yield from filter(_has_values, [block])


def _has_values(block: Block) -> bool:
    return bool(block.values)


def _continuation(lines: list[str], number: int, pair: re.Match[str]) -> list[str]:
    """The lines of a block scalar or a list."""
    end, style = number + 1, pair[3].strip()
    is_a_list = not style and end < len(lines) and lines[end].lstrip().startswith("- ")
    if not (is_a_list or re.fullmatch(r"[|>][+-]?", style)):
        return []
    while end < len(lines) and (not lines[end].strip() or lines[end].startswith((pair[1] + " ", pair[1] + "\t", "- "))):
        end += 1
    return lines[number + 1 : end]


def _value(text: str) -> str:
    """What follows a name, as YAML reads it. What is not YAML, such as a sentence with a colon, stays as typed."""
    text = re.sub(r"^[“‘](.*)[”’]", r'"\1"', text.strip(" \t\xa0").rstrip("`"))
    try:
        value = yaml.load(f"value: {text}\n", yaml.BaseLoader)["value"]
    except (yaml.YAMLError, RecursionError):
        value = None
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return ",".join(value)
    return value if isinstance(value, str) else text.partition(" #")[0].strip()
