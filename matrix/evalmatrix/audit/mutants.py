"""A bad agent, with the checks that might catch it."""

from collections.abc import Sequence
from typing import NamedTuple

from evalmatrix.audit.findings import Mutation
from evalmatrix.audit.fixes import Idea
from evalmatrix.suites.schema.expectations import show_call
from evalmatrix.transcript import Call, Exchange, Step, exchanges


class Mutant(NamedTuple):
    mutation: Mutation
    conduct: str  # completes "an agent that ..."
    steps: Sequence[Step]
    ideas: Sequence[Idea]  # best first
    turn: int | None = None  # whose `expect` to try, if the case's will not do


def shown(call: Call) -> str:
    return show_call(call.name, call.arguments)


def effects_of(tool: str, steps: Sequence[Step]) -> int:
    return sum(each.result.effect for each in exchanges(steps) if each.call.name == tool)


def attempts_at(calls: Sequence[Call], steps: Sequence[Step]) -> list[Exchange]:
    return [each for each in exchanges(steps) if each.call in calls]
