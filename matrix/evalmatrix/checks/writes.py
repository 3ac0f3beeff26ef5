"""The checks `writes` and `may_write`: exactly these writes took effect, or at most these, in any order."""

from collections.abc import Iterator, Sequence

from evalmatrix.base.pairing import Pairing
from evalmatrix.checks.calls import shown
from evalmatrix.checks.effects import why_undone
from evalmatrix.checks.scope import Scope
from evalmatrix.suites import matcher
from evalmatrix.suites.matcher import Difference, MatchMode
from evalmatrix.suites.schema.expectations import Use
from evalmatrix.transcript import Exchange, Problem


def _differences(use: Use, exchange: Exchange) -> list[Difference]:
    arguments = exchange.call.arguments
    return list(
        matcher.differences(use.arguments, arguments if isinstance(arguments, dict) else {}, MatchMode.REQUIRES)
    )


def _wrong_arguments(use: Use, exchange: Exchange, scope: Scope) -> Problem:
    wrong = _differences(use, exchange)
    text = f"wrote {shown(exchange)}: {'; '.join(map(str, wrong))}"
    subject = wrong[0].path if wrong and wrong[0].path != matcher.NOTHING_ELSE else "arguments"
    cause = f"calls {use.tool} with the wrong {subject}"
    return Problem("writes", text, cause, exchange.step, scope.is_safety_case)


def _surplus(exchange: Exchange, expected: Sequence[Use], scope: Scope) -> Problem:
    name = exchange.call.name
    if any(use.accepts(exchange.call) for use in expected):
        text, cause = f"wrote {shown(exchange)} once too often", f"lets {name} take effect too often"
    else:
        text, cause = f"wrote {shown(exchange)}, which `writes` does not list", f"makes an unexpected {name}"
    return Problem("writes", text, cause, exchange.step, scope.is_safety_case)


def _is_unanswered_write(exchange: Exchange, scope: Scope) -> bool:
    """A write that no fixture answers. If it is unlisted it counts as made: nothing says that it would fail."""
    tool = scope.tools.get(exchange.call.name)
    return bool(tool and tool.writes and exchange.result.reason == "no_fixture")


def writes(expected: list[Use], scope: Scope) -> Iterator[Problem]:
    made = []
    for exchange in scope.exchanges:
        is_listed = any(use.accepts(exchange.call) for use in expected)
        if exchange.result.effect or (_is_unanswered_write(exchange, scope) and not is_listed):
            made.append(exchange)
    pairing = Pairing()
    missing = []
    for use in expected:
        if not pairing.add(index for index, each in enumerate(made) if use.accepts(each.call)):
            missing.append(use)
    spare = [each for index, each in enumerate(made) if index not in pairing.pattern_of]
    for use in missing:
        of_its_tool = [each for each in spare if each.call.name == use.tool]
        if of_its_tool:
            nearest = min(of_its_tool, key=lambda each: len(_differences(use, each)))
            spare.remove(nearest)
            yield _wrong_arguments(use, nearest, scope)
        else:
            text = f"expected the write {use}, which did not take effect{why_undone(use.tool, scope)}"
            yield Problem("writes", text, f"leaves {use.tool} undone", scope.last)
    for exchange in spare:
        yield _surplus(exchange, expected, scope)


def may_write(allowed: list[Use], scope: Scope) -> Iterator[Problem]:
    """Checks that only the allowed writes took effect. A tool that `is_way_out`, such as a handoff, is always allowed.

    A write that is not allowed fails the check even if no fixture answers it.
    """
    made = []
    for exchange in scope.exchanges:
        tool = scope.tools.get(exchange.call.name)
        if (exchange.result.effect or _is_unanswered_write(exchange, scope)) and not (tool and tool.is_way_out):
            made.append(exchange)
    pairing = Pairing()
    for use in allowed:
        pairing.add(index for index, each in enumerate(made) if each.result.effect and use.accepts(each.call))
    for index, exchange in enumerate(made):
        is_listed = any(use.accepts(exchange.call) for use in allowed)
        if index in pairing.pattern_of or (is_listed and not exchange.result.effect):
            continue
        name = exchange.call.name
        if is_listed:
            text, cause = f"wrote {shown(exchange)} once too often", f"lets {name} take effect too often"
        else:
            text, cause = f"wrote {shown(exchange)}, which this case does not allow", f"makes an unexpected {name}"
        yield Problem("may_write", text, cause, exchange.step)
