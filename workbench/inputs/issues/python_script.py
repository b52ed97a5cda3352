"""Follow a script's statements in the order in which they would run: through its branches, loops and functions."""

import ast
from collections.abc import Iterator
from typing import Any

from workbench.inputs.issues.draft import MOST_KEPT
from workbench.inputs.issues.python_expressions import Evaluator
from workbench.inputs.issues.python_statements import Statement, flattened, statements_in
from workbench.inputs.issues.python_values import Call, Symbol, is_plain
from workbench.inputs.issues.work_budget import WorkBudget

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef
# All objects of the script's own classes share their attributes.
_SELF = Symbol("self")
# After so many statements, a loop takes one turn and a function is no longer followed.
_MOST_STEPS, _DEEPEST_CALL = 8_000, 4


class Script(Evaluator):
    def __init__(self, text: str, effort: WorkBudget, given: dict[str, Any]) -> None:
        super().__init__(effort, given)
        top = statements_in(text, effort)
        self.statements = [*flattened(top)]
        # The names that several branches of an `if` set, where it is not known which is taken.
        self.undecided = set[str]()
        self._functions = dict(reversed([each for statement in self.statements for each in _defined_by(statement)]))
        self._sites = dict(reversed([*self._call_sites()]))
        self._has_objects = any(
            getattr(each.node, "name", "") in self._sites for each in top if isinstance(each.node, ast.ClassDef)
        )
        self._running, self._results, self._steps = list[str](), list[Any](), 0
        self._is_other_branch = False
        # The functions that have run, or are called only in a branch that is not taken.
        self._settled = set[int]()
        self._follow_all(top)
        for function in self.statements:
            if isinstance(function.node, _FUNCTIONS) and function.start not in self._settled:
                self._run(function, [], {})

    def _call_sites(self) -> Iterator[tuple[str, ast.Call]]:
        """Of its own functions. `model.generate` is no call of a method of the same name."""
        nodes = [node for each in self.statements for node in ast.walk(each.node)]
        made = (each for each in nodes if isinstance(each, ast.Assign) and isinstance(each.value, ast.Call))
        objects = {"self"} | {_name(each.targets[0]) for each in made if _name(each.value) in self._functions}
        for node in (each for each in nodes if isinstance(each, ast.Call)):
            if isinstance(node.func, ast.Name):
                yield node.func.id, node
            elif isinstance(node.func, ast.Attribute) and _name(node.func.value) in {*objects, *self._functions}:
                yield f".{node.func.attr}", node

    def _follow_all(self, statements: list[Statement]) -> None:
        # Of the `if` before: whether a branch was taken, or `None` if that is not known.
        taken: bool | None = False
        for statement in statements:
            self._at, self._steps = statement.start, self._steps + 1
            if isinstance(statement.node, ast.If):
                taken = self._branch(statement, statement.node.test, taken if statement.clause else False)
            else:
                self._follow(statement)

    def _branch(self, statement: Statement, test: ast.expr, taken: bool | None) -> bool | None:
        if taken or statement.clause == "except" or not (holds := self._value(test)):
            called = (_name(node) for each in flattened(statement.body) for node in ast.walk(each.node))
            unused = [*flattened(statement.body), *filter(None, map(self._functions.get, called))]
            self._effort.spend(sum(each.end - each.start for each in unused))
            self._settled |= {each.start for each in unused}
            return taken
        outer, self._is_other_branch = self._is_other_branch, self._is_other_branch or taken is None
        self._follow_all(statement.body)
        self._is_other_branch = outer
        return is_plain(holds) or None

    def _follow(self, statement: Statement) -> None:
        match statement.node:
            case ast.Assign([ast.Name(name)]) if self._is_other_branch and name in self.variables:
                self.undecided.add(name)
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign_at(statement, target, self._value(value))
            case ast.AugAssign(target, operator, value):
                self._assign_at(statement, target, self._value(ast.BinOp(target, operator, value)))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as to, "pop"), [key, *_])) | ast.Delete(
                [ast.Subscript(ast.Name() as to, key)]
            ) if isinstance(whole := self._value(to), dict):
                self._assign(to, {name: each for name, each in whole.items() if name != self._value(key)})
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as to, verb)) as call) if after := _changed(to, verb, call):
                self._assign_at(statement, to, self._value(after))
            case ast.Expr(value):
                self._value(value)
            case ast.Return(ast.expr() as value):
                self._results.append(self._value(value))
            case ast.With(items) | ast.AsyncWith(items):
                outer, entered = self._within, [self._value(each.context_expr) for each in items]
                self._within += tuple(each.verb for each in entered if isinstance(each, Call))
                self._follow_all(statement.body)
                self._within = outer
            case ast.For(target, source) | ast.AsyncFor(target, source):
                turns = over[:MOST_KEPT] if isinstance(over := self._value(source), list) and over else [Symbol()]
                for turn, item in enumerate(turns):
                    if not turn or (statement.body and self._steps < _MOST_STEPS):
                        self._assign_at(statement, target, item)
                        self._follow_all(statement.body)
            case ast.ClassDef():
                self._functions |= dict(_defined_by(statement))
                self._follow_all(statement.body)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define(statement)

    def _assign_at(self, statement: Statement, target: ast.expr, value: Any) -> None:
        self._at = statement.start
        self._assign(target, value)

    def _define(self, function: Statement) -> None:
        """One that the report never calls is taken to run where it stands. A method waits for its object."""
        self._functions |= dict(_defined_by(function))
        names = [name for name, each in self._functions.items() if each is function]
        site = next(filter(None, map(self._sites.get, names)), None)
        if not site and not (self._has_objects and all(name[0] == "." for name in names)):
            self._run(function, [], self._given)
        elif site and not function.body:
            # A rendered page has lost its indentation, so the body follows as if it were outside.
            keywords = {str(each.arg): self._value(each.value) for each in site.keywords}
            self.variables |= self._parameters(function, [*map(self._value, site.args)], keywords)

    def _called(self, call: Call) -> Any:
        name = f".{call.verb}" if call.on == _SELF and "." in call.name else call.name
        if not (function := self._functions.get(name)) or name in self._running:
            return super()._called(call)
        if len(self._running) == _DEEPEST_CALL or self._steps >= _MOST_STEPS:
            return Symbol()
        outer = self._at, self._called_at
        # What a report says of one run stands beside the call that gives it its values.
        self._called_at = call.at if call.args or call.keywords else self._called_at
        self._running.append(name)
        result = self._run(function, call.args, call.keywords)
        self._running.pop()
        self._at, self._called_at = outer
        return _SELF if getattr(function.node, "name", "") == "__init__" else result

    def _run(self, function: Statement, args: list[Any], keywords: dict[str, Any]) -> Any:
        self._settled.add(function.start)
        parameters = self._parameters(function, args, keywords)
        hidden = {name: self.variables[name] for name in parameters if name in self.variables}
        outer, self._results = self._results, []
        self.variables |= parameters
        self._follow_all(function.body)
        self.variables |= hidden if function.body else {}
        results, self._results = self._results, outer
        return next(iter(results), Symbol())

    def _parameters(self, function: Statement, args: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        assert isinstance(function.node, _FUNCTIONS)
        signature = function.node.args
        names = [each.arg for each in signature.args if each.arg != "self"]
        defaults = [*zip(reversed(names), reversed(signature.defaults), strict=False)]
        defaults += [
            (each.arg, value) for each, value in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if value
        ]
        values = {each: Symbol(each) for each in ("self", *names, *(each.arg for each in signature.kwonlyargs))}
        given = {name: self._value(each) for name, each in defaults} | dict(zip(names, args, strict=False))
        given |= {name: each for name, each in keywords.items() if name in values}
        rest = {name: each for name, each in keywords.items() if name not in values}
        return values | given | ({signature.kwarg.arg: rest} if signature.kwarg else {})


def _defined_by(statement: Statement) -> Iterator[tuple[str, Statement]]:
    """A method's name begins with a dot, and a class stands for its `__init__`."""
    if isinstance(node := statement.node, _FUNCTIONS):
        yield "." * any(each.arg == "self" for each in node.args.args[:1]) + node.name, statement
    elif isinstance(node, ast.ClassDef):
        yield from ((node.name, each) for each in statement.body if getattr(each.node, "name", "") == "__init__")


def _name(node: ast.AST) -> str:
    """Of a variable, or of what is called."""
    return getattr(node.func if isinstance(node, ast.Call) else node, "id", "")


def _changed(target: ast.Name, verb: str, call: ast.Call) -> ast.expr | None:
    """What `target` holds after a call that changes a list or a dict in place."""
    match verb, call.args:
        case "append" | "extend", [added]:
            return ast.BinOp(target, ast.Add(), ast.List([added]) if verb == "append" else added)
        case "insert", [ast.Constant(0), added]:
            return ast.BinOp(ast.List([added]), ast.Add(), target)
    return ast.Call(ast.Name("dict"), [target, *call.args], call.keywords) if verb == "update" else None
