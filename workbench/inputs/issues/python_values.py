"""What a script's expressions come to: plain data, a call that was not made, or a name that leads nowhere."""

import ast
import re
from dataclasses import dataclass
from typing import Any

from workbench.inputs.issues.work_budget import WorkBudget, check_depth

# What one value counts for, in characters.
NODE_COST = 8
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]*+)\}")


@dataclass(frozen=True)
class Symbol:
    """What the script gives no value for, by its dotted name if it has one: `torch.float16`."""

    name: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Call:
    """`name` is as written, such as `model.generate`. `on` is the value at its root."""

    at: int
    name: str
    on: Any
    args: list[Any]
    keywords: dict[str, Any]

    @property
    def verb(self) -> str:
        return self.name.rpartition(".")[2]

    def argument(self, index: int, *names: str) -> Any:
        named = (self.keywords[name] for name in names if name in self.keywords)
        return next(named, self.args[index] if index < len(self.args) else None)


def dotted(node: ast.expr) -> tuple[ast.expr, str]:
    """What stands before the first dot, and the whole name."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return node, ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(names)])


def merged(pairs: Any) -> dict[str, Any]:
    """A pair with no name is `**other`."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        members |= {name: value} if name is not None else value if isinstance(value, dict) else {}
    return members


def after_change(target: ast.Name, call: ast.Call) -> ast.expr | None:
    """What `target` holds after a call that changes a list or a dict in place."""
    match dotted(call.func)[1].partition(".")[2], call.args:
        case "append", [item]:
            return ast.BinOp(target, ast.Add(), ast.List([item]))
        case "extend", [items]:
            return ast.BinOp(target, ast.Add(), items)
        case "insert", [ast.Constant(0), item]:
            return ast.BinOp(ast.List([item]), ast.Add(), target)
        case "update", others:
            return ast.Call(ast.Name("dict"), [target], [*(ast.keyword(None, each) for each in others), *call.keywords])
    return None


def formatted(text: str, call: Call, effort: WorkBudget) -> str | Symbol:
    """`str.format` for plain fields. The real one would follow attributes and pad to any width."""
    values = {str(index): each for index, each in enumerate(call.args)} | call.keywords
    unnamed, parts, done = iter(call.args), [], 0
    for found in _FIELD.finditer(text):
        value = found[0][0] if found[1] is None else values.get(found[1]) if found[1] else next(unnamed, None)
        if not isinstance(value, str | int):
            return Symbol()
        effort.spend(NODE_COST + len(str(value)))
        parts += [text[done : found.start()], str(value)]
        done = found.end()
    return "".join(parts) + text[done:]


def item_of(whole: Any, key: Any) -> Any:
    if isinstance(whole, dict) and isinstance(key, str):
        return whole.get(key, Symbol())
    in_range = isinstance(whole, list) and isinstance(key, int) and -len(whole) <= key < len(whole)
    return whole[key] if in_range else Symbol()


def size_of(value: Any, effort: WorkBudget, depth: int = 0) -> int:
    check_depth(depth)
    effort.spend(NODE_COST)
    if isinstance(value, dict | list):
        inner = value.values() if isinstance(value, dict) else value
        return NODE_COST + sum(size_of(each, effort, depth + 1) for each in inner)
    return len(value) if isinstance(value, str) else NODE_COST
