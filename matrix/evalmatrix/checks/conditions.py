"""Telling a `check` that answers yes or no from one that returns its problems.

For the second kind, None or an empty list means "nothing wrong". For the first it means no: `t.output and ...` is None
when there is no output. The value is the same, so only the source can tell them apart.
"""

import ast
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

Function: TypeAlias = ast.FunctionDef | ast.Lambda

_TESTS = {"search", "match", "fullmatch", "all", "any", "bool", "isinstance", "startswith", "endswith"}
_MAX_DEPTH = 8  # of names and helpers that are followed


class Conditions(NamedTuple):
    always: bool = False  # whatever the function gives is a yes or a no
    code: CodeType | None = None
    lines: frozenset[int] = frozenset()  # else: of each `return` in `code` whose value is a condition


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.Lambda | ast.ClassDef):
            yield child
            yield from _own_nodes(child)


def _returned(function: Function) -> list[ast.expr]:
    if isinstance(function, ast.Lambda):
        return [function.body]
    returns = [node for node in _own_nodes(function) if isinstance(node, ast.Return)]
    return [node.value or ast.Constant(None) for node in returns]


def _is_problem_text(value: ast.expr) -> bool:
    if isinstance(value, ast.Constant):
        return isinstance(value.value, str)
    if isinstance(value, ast.Call):
        return ast.unparse(value.func).endswith(("Violation", ".join", ".format"))
    return isinstance(value, ast.JoinedStr | ast.List | ast.ListComp | ast.Tuple | ast.BinOp)


class _Source:
    def __init__(self, tree: ast.Module) -> None:
        self._helpers = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}

    def is_condition(self, value: ast.expr, within: Function, depth: int = 0) -> bool:
        if depth > _MAX_DEPTH:
            return False
        match value:
            case ast.Compare() | ast.UnaryOp(op=ast.Not()):
                return True
            case ast.BoolOp(op=ast.And()):
                return not _is_problem_text(value.values[-1])
            case ast.BoolOp():
                return all(self.is_condition(each, within, depth + 1) for each in value.values)
            case ast.IfExp():
                return any(self.is_condition(each, within, depth + 1) for each in (value.body, value.orelse))
            case ast.Name():
                return any(self.is_condition(each, within, depth + 1) for each in _assigned(value.id, within))
            case ast.Call(func=ast.Name(id=name)) if name in self._helpers:
                return self._gives_conditions(self._helpers[name], depth + 1)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _TESTS:
                return True
        return _is_part_of_trace(value, within)

    def _gives_conditions(self, helper: Function, depth: int) -> bool:
        returned = _returned(helper)
        return bool(returned) and all(self.is_condition(each, helper, depth) for each in returned)


def _assigned(name: str, function: Function) -> Iterator[ast.expr]:
    for node in _own_nodes(function):
        if isinstance(node, ast.Assign) and any(ast.unparse(target) == name for target in node.targets):
            yield node.value


def _looped_over(name: str, function: Function) -> Iterator[ast.expr]:
    for node in _own_nodes(function):
        if isinstance(node, ast.For) and ast.unparse(node.target) == name:
            yield node.iter


def _origins(value: ast.expr, function: Function) -> list[ast.expr]:
    """What `value` is read from, one step back."""
    match value:
        case ast.Attribute(value=whole) | ast.Subscript(value=whole) | ast.BoolOp(values=[whole, *_]):
            return [whole]
        case ast.Call(func=ast.Attribute(attr="loads"), args=[text, *_]):
            return [text]
        case ast.Call(func=ast.Attribute(value=whole)):
            return [whole]
        case ast.Name(id=name):
            return [*_assigned(name, function), *_looped_over(name, function)]
    return []


def _is_part_of_trace(value: ast.expr, function: Function) -> bool:
    """Such as `t.output`, `t.state.get("paid")`, or `data["ok"]` after `data = json.loads(t.answer)`."""
    parameters = [each.arg for each in function.args.posonlyargs + function.args.args if each.arg != "self"]
    values = [value]
    for _ in range(_MAX_DEPTH):
        earlier = []
        for each in values:
            earlier += _origins(each, function)
        values = earlier
        if any(isinstance(each, ast.Name) and each.id in parameters[:1] for each in values):
            return True
    return False


def _definition(tree: ast.Module, code: CodeType) -> Function | None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            return node
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if first_line == code.co_firstlineno:
                return node
    return None


def _is_constant(value: ast.expr, constant: bool) -> bool:
    return isinstance(value, ast.Constant) and value.value is constant


def _answers_yes_or_no(function: Function, source: _Source) -> bool:
    """Whether the function's only way to pass is to return something true."""
    if isinstance(function, ast.FunctionDef) and function.returns and ast.unparse(function.returns) == "bool":
        return True
    if any(isinstance(node, ast.Assert | ast.Raise | ast.Yield | ast.YieldFrom) for node in _own_nodes(function)):
        return False
    returned = _returned(function)
    return bool(returned) and all(_is_constant(each, True) or source.is_condition(each, function) for each in returned)


@lru_cache(maxsize=256)
def conditions_of(check: Callable[..., Any]) -> Conditions:
    """A function whose source cannot be read is taken to return its problems."""
    while isinstance(check, partial):
        check = check.func
    if not inspect.isroutine(inspect.unwrap(check)):
        check = type(check).__call__
    code = getattr(inspect.unwrap(check), "__code__", None)
    if code is None:
        return Conditions()
    try:
        tree = ast.parse(Path(code.co_filename).read_bytes())
    except (OSError, SyntaxError):
        return Conditions()
    function = _definition(tree, code)
    if function is None:
        return Conditions()
    source = _Source(tree)
    if _answers_yes_or_no(function, source):
        return Conditions(always=True)
    lines: set[int] = set()
    for node in _own_nodes(function):
        if isinstance(node, ast.Return) and node.value and source.is_condition(node.value, function):
            lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return Conditions(code=code, lines=frozenset(lines))
