"""Follow literals through a script's variables. Calls are recorded, and nothing is ever called."""

import ast
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from workbench.inputs.issues.python_statements import Statement, statements_in
from workbench.inputs.issues.python_values import Call, Symbol
from workbench.inputs.issues.work_budget import MAX_DEPTH, WorkBudget
from workbench.schema.limits import MAX_LANES

# Calls that only hold their keywords, and calls that stand for their last argument.
_HOLDS = re.compile(
    r"dict|(?:\w+\.)?(?:GenerationConfig.*|BitsAndBytesConfig|SamplingParams|make_sampler|\w+EngineConfig)"
)
_PASSES = re.compile(r"json\.dumps|torch\.tensor|.*\.convert_tokens_to_ids|os\.(?:getenv|environ\.get)")
# What one value counts for, in characters.
_NODE_COST = 8
_Calls = dict[str, list[Call]]


class Script:
    """`turn` picks the item of every loop, and the call of every function, that this reading follows."""

    def __init__(self, statements: list[Statement], effort: WorkBudget, turn: int, known: _Calls) -> None:
        self.statements, self._effort, self._turn, self._known, self.turns = statements, effort, turn, known, 1
        self.calls: list[Call] = []
        self.dicts: list[tuple[int, dict[str, Any]]] = []
        self.assignments: list[tuple[int, str, Any]] = []
        # The names that are used, and those that several branches of an `if` set.
        self.read, self.undecided = set[str](), set[str]()
        self.functions = {getattr(each.node, "name", "") for each in statements}
        # A function's parameters hide outer variables until its body ends.
        self.variables, self._hidden = dict[str, Any](), dict[str, Any]()
        for statement in statements:
            self._follow(statement)

    def _follow(self, statement: Statement) -> None:
        self._at = statement.start
        if not statement.indent:
            self.variables.update(self._hidden)
            self._hidden = {}
        match statement.node:
            case ast.Assign([ast.Name(name)]) if statement.under_else and name in self.variables:
                self.undecided.add(name)
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, operator, value):
                self._assign(target, self._value(ast.BinOp(target, operator, value)))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as to, verb)) as call) if after := _changed(to, verb, call):
                self._assign(to, self._value(after))
            case ast.Expr(value) | ast.Return(ast.expr() as value) | ast.With([ast.withitem(value), *_]):
                self._value(value)
            case ast.For(target, items) | ast.AsyncFor(target, items):
                self._assign(target, self._pick(self._value(items)))
            case ast.FunctionDef(name, parameters) | ast.AsyncFunctionDef(name, parameters):
                call, names = self._pick(self._known.get(name)), [each.arg for each in parameters.args]
                given = dict(zip(reversed(names), map(self._value, reversed(parameters.defaults)), strict=False))
                given |= dict(zip(names, call.args, strict=False)) | call.keywords if isinstance(call, Call) else {}
                self._hidden = {each: self.variables[each] for each in names if each in self.variables}
                self.variables |= {each: given.get(each, Symbol(each)) for each in names}

    def _pick(self, items: Any) -> Any:
        if not isinstance(items, list) or not items:
            return Symbol()
        self.turns = max(self.turns, len(items))
        return items[min(self._turn, len(items) - 1)]

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Tuple(names):
                # A loader returns the model first, and then its tokenizer.
                values = value if isinstance(value, list) else [value]
                for index, each in enumerate(names):
                    self._assign(each, values[index] if index < len(values) else Symbol())
            case ast.Subscript(owner, key) if isinstance(whole := self._value(owner), dict | list):
                name = self._value(key)
                changed = whole | {name: value} if isinstance(whole, dict) and isinstance(name, str) else Symbol()
                self._assign(owner, changed)
            case ast.Attribute(owner, name) if isinstance(whole := self._value(owner), dict):
                self._assign(owner, whole | {name: value})
            case ast.Name() | ast.Attribute():
                self.variables[_dotted(target)] = value
                self.assignments.append((self._at, _dotted(target), value))

    def _paid_for(self, value: Any, depth: int = 0) -> Any:
        """Every use pays for the whole value again, since `a = [a, a]` doubles it."""
        self._effort.spend(_NODE_COST + (len(value) if isinstance(value, str) else 0), depth)
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self._paid_for(each, depth + 1)
        return value

    def _value(self, node: ast.expr, depth: int = 0) -> Any:
        self._effort.spend(_NODE_COST)
        of = partial(self._value, depth=depth + 1)
        match node if depth < 2 * MAX_DEPTH else None:
            case ast.Constant(str() | float() | int() | None as value) if not isinstance(value, int) or value < 2**64:
                return value
            case ast.List(items) | ast.Tuple(items):
                return [of(item) for item in items]
            case ast.ListComp(item, [ast.comprehension(target, source, [])]) if isinstance(over := of(source), list):
                made = []
                for each in over[:MAX_LANES]:
                    self._assign(target, each)
                    made.append(of(item))
                return made
            case ast.Dict(keys, values):
                return self._dict(_merged(zip([key and of(key) for key in keys], map(of, values), strict=True)))
            case ast.Name() | ast.Attribute() if (name := _dotted(node)) in self.variables:
                self.read.add(name)
                return self._paid_for(self.variables[name])
            case ast.Name(name):
                return Symbol(name)
            case ast.Attribute(owner, name):
                return _part(of(owner), name, _dotted(node))
            case ast.Subscript(owner, key):
                return _part(of(owner), of(key), "")
            case ast.Call(function, args, keywords):
                on = of(function.value if isinstance(function, ast.Attribute) else function)
                given = _merged((each.arg, of(each.value)) for each in keywords)
                return self._called(Call(self._at, _dotted(function), on, [of(each) for each in args], given))
            case ast.UnaryOp(ast.USub(), operand) if isinstance(number := of(operand), int | float):
                return -number
            case ast.BinOp(left, operator, right):
                return self._combined(of(left), operator, of(right))
            case ast.JoinedStr(parts):
                return _joined([of(part) for part in parts])
            case ast.FormattedValue(inner, -1, None) | ast.Await(inner):
                return of(inner)
            case ast.DictComp(_, _, [ast.comprehension(_, inner)]):
                return of(inner)
        return Symbol()

    def _dict(self, members: dict[str, Any]) -> dict[str, Any]:
        self.dicts.append((self._at, members))
        return members

    def _called(self, call: Call) -> Any:
        if _HOLDS.fullmatch(call.name):
            return self._dict(_merged((None, each) for each in call.args if call.name == "dict") | call.keywords)
        # Of an environment variable, only the script's own default is known.
        if _PASSES.fullmatch(call.name) and len(call.args) > call.name.startswith("os."):
            return call.args[-1]
        if isinstance(call.on, str) and call.verb == "strip" and not call.args:
            return call.on.strip()
        if isinstance(call.on, str) and call.verb == "format":
            # The real one would follow attributes and pad to any width.
            parts, unnamed = re.split(r"(\{\{|\}\}|\{[^{}]*+\})", call.on), iter(call.args)
            fields = {f"{{{key}}}": each for key, each in (*enumerate(call.args), *call.keywords.items())}
            fields |= {"{{": "{", "}}": "}"}
            parts[1::2] = [next(unnamed, None) if each == "{}" else fields.get(each) for each in parts[1::2]]
            return _joined(self._paid_for(parts))
        if call.verb == "add_argument" and "default" in call.keywords and isinstance(flag := call.argument(0), str):
            self.variables["args." + flag.lstrip("-").replace("-", "_")] = call.keywords["default"]
        self.calls.append(call)
        return call

    def _combined(self, left: Any, operator: ast.operator, right: Any) -> Any:
        if isinstance(operator, ast.Add) and type(left) in (str, list) and type(left) is type(right):
            return left + right
        if isinstance(operator, ast.Mult) and left and isinstance(left, str | int) and isinstance(right, int):
            self._effort.spend(len(left) * abs(right) if isinstance(left, str) else 0)
            return left * right if isinstance(left, str) or abs(left * right) < 2**64 else Symbol()
        if isinstance(operator, ast.Mult) and isinstance(left, list) and isinstance(right, int):
            return self._paid_for(left * max(0, min(right, MAX_LANES)))
        return Symbol()


def _dotted(node: ast.expr) -> str:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(names)])


def _part(whole: Any, key: Any, name: str) -> Any:
    """A part of a call's result, such as `inputs.input_ids`, stands for the call."""
    if isinstance(whole, dict) and isinstance(key, str):
        return whole.get(key, Symbol(name))
    if isinstance(whole, list) and isinstance(key, int) and -len(whole) <= key < len(whole):
        return whole[key]
    return whole if isinstance(whole, Call) else Symbol(name)


def _joined(parts: list[Any]) -> str | Symbol:
    return "".join(map(str, parts)) if all(isinstance(each, str | int) for each in parts) else Symbol()


def _merged(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """A pair with no name is `**other`."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        members |= {name: value} if isinstance(name, str) else value if isinstance(value, dict) else {"**": value}
    return members


def _changed(target: ast.Name, verb: str, call: ast.Call) -> ast.expr | None:
    """What `target` holds after a call that changes a list or a dict in place."""
    match verb, call.args:
        case "append" | "extend", [added]:
            return ast.BinOp(target, ast.Add(), ast.List([added]) if verb == "append" else added)
        case "insert", [ast.Constant(0), added]:
            return ast.BinOp(ast.List([added]), ast.Add(), target)
    return ast.Call(ast.Name("dict"), [target, *call.args], call.keywords) if verb == "update" else None


def scripts_in(text: str, effort: WorkBudget) -> list[Script]:
    statements, known = list(statements_in(text, effort)), _Calls()
    # A function is defined before it is called, so one reading only collects the calls.
    for call in Script(statements, effort, 0, {}).calls:
        known.setdefault(call.name, []).append(call)
    first = Script(statements, effort, 0, known)
    return [first, *(Script(statements, effort, turn, known) for turn in range(1, min(first.turns, MAX_LANES + 1)))]
