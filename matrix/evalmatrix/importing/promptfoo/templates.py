"""Filling in promptfoo's Nunjucks templates.

Jinja parses the same syntax, but gives it Python's meaning: an empty list is false, and `a.items` is a method. So only
its parser is used. The common forms get JavaScript's meaning here, and any other is refused.
"""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Final

import jinja2
from jinja2 import nodes

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps

_PARSER = jinja2.Environment(keep_trailing_newline=True)
_FROM_THE_RUN = ("env", "_conversation")  # variables that promptfoo itself sets
_UNSET: Final[Any] = object()


def _unsupported(node: nodes.Node) -> ValueError:
    what = f'the filter "{node.name}"' if isinstance(node, nodes.Filter) else "a tag or an expression"
    return ValueError(f"a template uses {what} in a way that only Nunjucks can fill in")


def _is_true(value: Json) -> bool:
    return isinstance(value, list | dict) or (value is not _UNSET and bool(value))


def _printed(value: Json) -> str:
    if isinstance(value, dict):
        raise ValueError("a template prints a mapping, which promptfoo sends as [object Object]; add | dump")
    if isinstance(value, list):
        return ",".join(map(_printed, value))
    return "" if value is None else as_text(value)


def _member(holder: Json, key: Json) -> Json:
    match holder, key:
        case dict(), str() | int():
            return holder.get(str(key), _UNSET)
        case list(), "length":
            return len(holder)
        case list(), int() if 0 <= key < len(holder):
            return holder[key]
        case str(), _:
            raise ValueError("a template looks inside a text")
        case _:
            return _UNSET


def _filtered(node: nodes.Filter, value: Json, arguments: Sequence[Json]) -> Json:
    match node.name, value, arguments:
        case "default", _, [default]:
            return default if value is _UNSET else value
        case _ if value is _UNSET:
            return _UNSET
        case "safe", _, []:
            return value
        case "dump", _, []:
            return dumps(value)
        case "dump", _, [int(indent)] if 0 < indent <= 10:
            return json.dumps(value, indent=indent, ensure_ascii=False)
        case "join", list(), [str(separator)]:
            return separator.join(map(_printed, value))
        case "length", list() | dict(), []:
            return len(value)
        case "trim", str(), []:
            return value.strip()
        case "upper", str(), []:
            return value.upper()
        case "lower", str(), []:
            return value.lower()
        case _:
            raise _unsupported(node)


def _are_equal(node: nodes.Compare, one: Json, other: Json) -> bool:
    """Compares two values, refusing where JavaScript would convert their types or compare them by identity."""
    if (one is _UNSET) != (other is _UNSET) and None not in (one, other):
        return False
    if type(one) is not type(other) or isinstance(one, list | dict):
        raise _unsupported(node)
    return bool(one == other)


def _value(node: nodes.Node | None, variables: JsonObject) -> Json:
    match node:
        case nodes.Const(value=float()):  # JavaScript prints 1.0 as 1
            raise _unsupported(node)
        case nodes.Const(value=constant) | nodes.TemplateData(data=constant):
            return constant
        case nodes.Name(name=name) if name in _FROM_THE_RUN and name not in variables:
            raise ValueError(f"a template uses {name}, which promptfoo sets as it runs")
        case nodes.Name(name=name):
            return variables.get(name, _UNSET)
        case nodes.Getattr():
            return _member(_value(node.node, variables), node.attr)
        case nodes.Getitem():
            return _member(_value(node.node, variables), _value(node.arg, variables))
        case nodes.Filter(kwargs=[]):
            arguments = [_value(argument, variables) for argument in node.args]
            return _filtered(node, _value(node.node, variables), arguments)
        case nodes.Not():
            return not _is_true(_value(node.node, variables))
        case nodes.And() | nodes.Or():
            left = _value(node.left, variables)
            decides = _is_true(left) == isinstance(node, nodes.Or)
            return left if decides else _value(node.right, variables)
        case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne") as right]):
            equal = _are_equal(node, _value(node.expr, variables), _value(right.expr, variables))
            return equal == (right.op == "eq")
        case None:
            return _UNSET
        case _:
            raise _unsupported(node)


def _rounds(loop: nodes.For, variables: JsonObject) -> list[JsonObject]:
    """The variables that each round of a loop sets."""
    match loop.target, _value(loop.iter, variables):
        case _, over if over is _UNSET or over is None:
            return []
        case nodes.Name(name=name), list(over):
            return [{name: item} for item in over]
        case nodes.Tuple(items=[nodes.Name() as key, nodes.Name() as value]), dict(over):
            return [{key.name: name, value.name: item} for name, item in over.items()]
        case _:
            raise _unsupported(loop)


def _position(index: int, length: int) -> JsonObject:
    """The variable `loop`."""
    return {"index": index + 1, "index0": index, "first": index == 0, "last": index == length - 1, "length": length}


def _text(node: nodes.Node, variables: JsonObject) -> str:
    value = _value(node, variables)
    if value is _UNSET:
        name = node if isinstance(node, nodes.Name) else node.find(nodes.Name)
        raise ValueError(f"a template prints a value that is not set ({name.name if name else 'none'})")
    return _printed(value)


def _pieces(body: Sequence[nodes.Node], variables: JsonObject) -> Iterator[str]:
    for node in body:
        match node:
            case nodes.Output():
                yield from (_text(each, variables) for each in node.nodes)
            case nodes.If():
                holding = (each.body for each in (node, *node.elif_) if _is_true(_value(each.test, variables)))
                yield from _pieces(next(holding, node.else_), variables)
            case nodes.For(test=None, else_=[]):
                rounds = _rounds(node, variables)
                for index, own in enumerate(rounds):
                    yield from _pieces(node.body, variables | own | {"loop": _position(index, len(rounds))})
            case _:
                raise _unsupported(node)


@lru_cache(maxsize=256)
def _parsed(template: str) -> nodes.Template:
    try:
        return _PARSER.parse(template)
    except (jinja2.TemplateSyntaxError, RecursionError) as error:
        raise ValueError(f"a template cannot be read ({error})") from None


def has_tags(text: str) -> bool:
    return any(tag in text for tag in ("{{", "{%", "{#"))


def is_filled_from(text: Json, variables: JsonObject) -> bool:
    """Whether promptfoo treats a variable's text as a template. Tags that name only unknown variables are literal."""
    if not isinstance(text, str) or not has_tags(text):
        return False
    try:
        names = {name.name for name in _parsed(text).find_all(nodes.Name)}
    except ValueError:
        return False
    return not names or not names.isdisjoint([*variables, *_FROM_THE_RUN])


def rendered(value: Json, variables: JsonObject) -> Json:
    """`value` with each text in it filled in. Raises `ValueError`."""
    if isinstance(value, list):
        return [rendered(item, variables) for item in value]
    if isinstance(value, dict):
        return {key: rendered(item, variables) for key, item in value.items()}
    if not isinstance(value, str) or not has_tags(value):
        return value
    return "".join(_pieces(_parsed(value).body, variables))
