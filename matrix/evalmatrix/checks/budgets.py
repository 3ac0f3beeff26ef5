"""Checks on a trial's budgets. An unknown amount is never within budget."""

from collections.abc import Iterator

from evalmatrix.checks.scope import Scope
from evalmatrix.transcript import Problem, answering_cost, total_usage


def _within(
    check: str, unit: str, spent: float | None, limit: float, scope: Scope, remedy: str = ""
) -> Iterator[Problem]:
    if spent is None:
        text = f"expected at most {limit:,.10g} {unit}, but the amount is unknown; {remedy}"
        yield Problem(check, text, f"cannot be shown to meet {check}", scope.last)
    elif spent > limit:
        text = f"took {spent:,.10g} {unit}, expected at most {limit:,.10g}"
        yield Problem(check, text, f"exceeds {check}", scope.last)


def max_turns(limit: int, scope: Scope) -> Iterator[Problem]:
    return _within("max_turns", "model calls", len(scope.replies), limit, scope)


def max_tokens(limit: int, scope: Scope) -> Iterator[Problem]:
    usage = total_usage(reply.usage for reply in scope.replies)
    return _within("max_tokens", "tokens", usage.total if usage else None, limit, scope, "no usage was reported")


def max_cost(limit: float, scope: Scope) -> Iterator[Problem]:
    cost = answering_cost(scope.replies)
    return _within("max_cost", "USD", cost, limit, scope, "it needs reported usage, and a price in the provider file")


def max_seconds(limit: float, scope: Scope) -> Iterator[Problem]:
    return _within("max_seconds", "seconds", round(sum(reply.seconds for reply in scope.replies), 6), limit, scope)
