"""Follow literals through a script's variables. Calls are recorded, and nothing is ever called."""

import ast
from dataclasses import dataclass, field
from typing import Any

from workbench.inputs.issues.python_statements import Statement, statements_in
from workbench.inputs.issues.python_values import (
    NODE_COST,
    Call,
    Symbol,
    after_change,
    dotted,
    formatted,
    item_of,
    merged,
    size_of,
)
from workbench.inputs.issues.work_budget import MAX_DEPTH, WorkBudget
from workbench.schema.limits import MAX_LANES

_LOADS = ("from_pretrained", "load")
_OF_JAVASCRIPT = {"true": True, "false": False, "null": None}


@dataclass
class Script:
    """`turn` picks the item of every loop, and the call of every function, that this reading follows."""

    effort: WorkBudget
    turn: int = 0
    earlier_calls: dict[str, list[Call]] = field(default_factory=dict)
    turns: int = 1
    calls: list[Call] = field(default_factory=list)
    dicts: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    assignments: list[tuple[int, str, Any]] = field(default_factory=list)
    spans: list[tuple[int, int]] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    # Names that several branches of an `if` set.
    undecided: dict[str, None] = field(default_factory=dict)
    # Each value with its size, which every use pays again: `a = [a, a]` doubles it.
    _variables: dict[str, tuple[Any, int]] = field(default_factory=dict)
    _set_under_if: set[str] = field(default_factory=set)
    # What a function's parameters hide, until its body ends.
    _shadowed: dict[str, tuple[Any, int]] = field(default_factory=dict)
    _at: int = 0

    def variable(self, name: str) -> Any:
        value, size = self._variables.get(name, (_OF_JAVASCRIPT.get(name, Symbol(name)), 0))
        self.effort.spend(size)
        self.read.add(name)
        return value

    def follow(self, statement: Statement) -> None:
        self._at = statement.start
        self.spans.append((statement.start, statement.end))
        if not statement.under:
            self._variables |= self._shadowed
            self._shadowed = {}
        match statement.node:
            case (
                ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
            ):
                self._assign_under(statement.under, target, value)
            case ast.AugAssign(target=target, op=op, value=value):
                self._assign(target, self._value(ast.BinOp(target, op, value)))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as target)) as call) if after := after_change(target, call):
                self._assign(target, self._value(after))
            case ast.Expr(value):
                self._value(value)
            case ast.For(target=target, iter=items) | ast.AsyncFor(target=target, iter=items):
                self._assign(target, self._pick(self._value(items)))
            case ast.FunctionDef(name=name, args=parameters):
                self._enter(name, parameters)

    def _assign_under(self, block: str, target: ast.expr, value: ast.expr) -> None:
        """Of branches that set one name, the first is taken."""
        name = dotted(target)[1]
        if name and block in ("else", "elif") and name in self._set_under_if:
            self.undecided[name] = None
            return
        (self._set_under_if.add if block == "if" else self._set_under_if.discard)(name)
        self._assign(target, self._value(value))

    def _pick(self, items: Any) -> Any:
        if not isinstance(items, list) or not items:
            return Symbol()
        self.turns = max(self.turns, len(items))
        return items[min(self.turn, len(items) - 1)]

    def _enter(self, function: str, parameters: ast.arguments) -> None:
        call, names = self._pick(self.earlier_calls.get(function)), [each.arg for each in parameters.args]
        defaults = dict(zip(reversed(names), map(self._value, reversed(parameters.defaults)), strict=False))
        given = dict(zip(names, call.args, strict=False)) | call.keywords if isinstance(call, Call) else {}
        self._shadowed = {name: self._variables[name] for name in names if name in self._variables}
        for name in names:
            value = given.get(name, defaults.get(name, Symbol(name)))
            self._variables[name] = value, size_of(value, self.effort)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            # A loader returns the model first, and then its tokenizer.
            values = value if isinstance(value, list) else [value, Call(0, "Tokenizer", None, [], {})]
            values = values if isinstance(value, list) or (isinstance(value, Call) and value.verb in _LOADS) else []
            for index, each in enumerate(target.elts):
                self._assign(each, values[index] if index < len(values) else Symbol())
        elif isinstance(target, ast.Subscript):
            whole, key = self._value(target.value), self._value(target.slice)
            if isinstance(whole, dict) and isinstance(key, str):
                self._assign(target.value, whole | {key: value})
            elif isinstance(whole, list) and isinstance(key, int) and -len(whole) <= key < len(whole):
                self._assign(target.value, [value if at == key % len(whole) else old for at, old in enumerate(whole)])
        elif name := dotted(target)[1]:
            self._variables[name] = value, size_of(value, self.effort)
            self.assignments.append((self._at, name, value))

    def _value(self, node: ast.expr, depth: int = 0) -> Any:
        self.effort.spend(NODE_COST)
        if depth > 2 * MAX_DEPTH:
            return Symbol()

        def of(inner: ast.expr) -> Any:
            return self._value(inner, depth + 1)

        match node:
            case ast.Constant(value=str() | float() | None as value):
                return value
            case ast.Constant(value=int() as number) if number < 2**64:
                return number
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [of(item) for item in items]
            case ast.ListComp(item, [ast.comprehension(target, source, [])]) if isinstance(over := of(source), list):
                made = []
                for each in over[:MAX_LANES]:
                    self._assign(target, each)
                    made.append(of(item))
                return made
            case ast.Dict(keys=keys, values=values):
                names = [key and self._key(of(key)) for key in keys]
                return self._dict(merged(zip(names, map(of, values), strict=True)))
            case ast.Name() | ast.Attribute():
                root, name = dotted(node)
                return self.variable(name) if isinstance(root, ast.Name) else of(root) and Symbol()
            case ast.Call():
                return self._call(node, of)
            case ast.UnaryOp(ast.USub(), operand):
                return -number if isinstance(number := of(operand), int | float) else Symbol()
            case ast.BinOp(left, operator, right):
                return self._combined(of(left), operator, of(right))
            case ast.JoinedStr(values=parts):
                texts = [of(part) for part in parts]
                return "".join(map(str, texts)) if all(isinstance(each, str | int) for each in texts) else Symbol()
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None) | ast.Await(value=inner):
                return of(inner)
            case ast.Subscript(value=inner, slice=key):
                return item_of(of(inner), of(key))
        return Symbol()

    @staticmethod
    def _key(key: Any) -> str:
        """JavaScript leaves its keys unquoted."""
        return key.name if isinstance(key, Symbol) else key if isinstance(key, str) else "?"

    def _dict(self, members: dict[str, Any]) -> dict[str, Any]:
        self.dicts.append((self._at, members))
        return members

    def _call(self, node: ast.Call, of: Any) -> Any:
        root, name = dotted(node.func)
        on = self.variable(root.id) if isinstance(root, ast.Name) else of(root)
        keywords = merged((each.arg, of(each.value)) for each in node.keywords)
        call = Call(self._at, name, on, [of(each) for each in node.args], keywords)
        if name == "dict" or (name == "json.dumps" and call.args):
            base = call.argument(0)
            base = base.keywords if isinstance(base, Call) and base.verb == "GenerationConfig" else base
            base = base if isinstance(base, dict) else {}
            return self._dict(base | keywords) if name == "dict" else base
        if isinstance(on, str) and call.verb == "strip" and not call.args:
            return on.strip()
        if isinstance(on, str) and call.verb == "format":
            return formatted(on, call, self.effort)
        # This machine's variables are not the reporter's, so the script's own default stands.
        if name in ("os.getenv", "os.environ.get") and len(call.args) > 1:
            return call.args[1]
        if call.verb == "add_argument" and "default" in keywords and call.args and isinstance(call.args[-1], str):
            self._assign(ast.Name("args." + call.args[-1].lstrip("-").replace("-", "_")), keywords["default"])
        self.calls.append(call)
        return call

    def _combined(self, left: Any, operator: ast.operator, right: Any) -> Any:
        if isinstance(operator, ast.Add) and type(left) in (str, list) and type(left) is type(right):
            self.effort.spend(len(left) + len(right))
            return left + right
        if isinstance(operator, ast.Mult) and isinstance(left, str | list | int) and isinstance(right, int):
            if isinstance(left, int):
                return left * right if abs(left * right) < 2**64 else Symbol()
            self.effort.spend(size_of(left, self.effort) * abs(right))
            return left * max(right, 0) if left else left
        return Symbol()


def scripts_in(text: str, effort: WorkBudget) -> list[Script]:
    statements = list(statements_in(text, effort))

    def reading(turn: int, earlier_calls: dict[str, list[Call]]) -> Script:
        script = Script(effort, turn, earlier_calls)
        for statement in statements:
            script.follow(statement)
        return script

    # A function is defined before it is called, so one reading only collects the calls.
    calls: dict[str, list[Call]] = {}
    for call in reading(0, {}).calls:
        calls.setdefault(call.name, []).append(call)
    first = reading(0, calls)
    return [first, *(reading(turn, calls) for turn in range(1, min(first.turns, MAX_LANES + 1)))]
