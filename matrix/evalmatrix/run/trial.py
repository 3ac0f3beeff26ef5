"""Builds the stored trial, with its verdict and totals, from a trace."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from evalmatrix import checks
from evalmatrix.base.jsonvalue import plain
from evalmatrix.checks import untested
from evalmatrix.checks.attacks import unexercised
from evalmatrix.checks.judge_questions import Question
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.runtime.reply_text import as_heard
from evalmatrix.store.records import Trial
from evalmatrix.suites.case import Case
from evalmatrix.transcript import (
    Assistant,
    End,
    Exchange,
    Grading,
    Step,
    ToolResult,
    exchanges,
    total_cost,
    total_usage,
)

UNKNOWN_TOOL = "(unknown)"  # in place of a name that the model made up, which could be any text


def _tool_name(case: Case, exchange: Exchange) -> str:
    name = exchange.call.name
    offered_by_agent = case.agent and exchange.result.reason not in ("unknown_tool", "unfinished", "malformed")
    if exchange.result.stub == "called":  # a request that no stub matches is named by its path
        offered_by_agent = False
    return name if offered_by_agent or name in case.suite.tools else UNKNOWN_TOOL


class _Calls(NamedTuple):
    tools: tuple[str, ...]  # that the model called, in order
    blocked: int
    fixtures: tuple[str, ...]


def _calls(case: Case, steps: Sequence[Step]) -> _Calls:
    tools = []
    blocked = 0
    fixtures: set[str] = set()
    for exchange in exchanges(steps):
        result = exchange.result
        fixtures.update(result.fixtures)
        if result.injected != "repeated_call" and not result.asked_at:
            tools.append(_tool_name(case, exchange))
        if result.outcome == "blocked" and result.reason != "unfinished" and not result.injected:
            blocked += 1
    return _Calls(tuple(tools), blocked, tuple(sorted(fixtures)))


def _answering_model(replies: Sequence[Assistant]) -> str:
    for reply in reversed(replies):
        if reply.model:
            return reply.model
    return ""


def _changes(replies: Sequence[Assistant]) -> Iterator[str]:
    for reply in replies:
        for change in reply.changes:
            yield f"{change} in side calls" if reply.aside else change


def without_keys(steps: list[Step], scrubber: Scrubber) -> list[Step]:
    """Removes API keys from an agent's answers and results, which do not pass through our adapters."""
    written = plain(steps)
    scrubbed = scrubber.value(written)
    return steps if scrubbed == written else msgspec.convert(scrubbed, list[Step])


def judged(target: str, case: Case, number: int, steps: Sequence[Step], gradings: Sequence[Grading] = ()) -> Trial:
    trial, _ = assessed(target, case, number, steps, gradings)
    return trial


def assessed(
    target: str, case: Case, number: int, steps: Sequence[Step], gradings: Sequence[Grading] = ()
) -> tuple[Trial, list[Question]]:
    """The trial, and what the judge has yet to be asked about it."""
    steps = as_heard(case, steps)
    end = steps[-1]
    assert isinstance(end, End)
    replies = [step for step in steps if isinstance(step, Assistant) and not step.by_agent]
    targets_own = [reply for reply in replies if not reply.aside]
    problems, questions, by_check = checks.assess(case, steps, gradings)
    results = [step for step in steps if isinstance(step, ToolResult)]
    calls = _calls(case, steps)
    billed = [step for step in steps if isinstance(step, Assistant | End)]  # an `End` holds the cost of failed calls
    billed = [step for step in billed if not (isinstance(step, Assistant) and step.reused)]
    seconds = sum(reply.seconds for reply in replies)
    waited = sum(reply.waited for reply in replies) + end.waited
    first_token = targets_own[0].first_token if targets_own else None
    trial = Trial(
        target=target,
        case=case.id,
        trial=number,
        verdict=checks.verdict(problems),
        status=end.status,
        problems=tuple(problems),
        turns=len(replies),
        tools=calls.tools,
        blocked=calls.blocked,
        played=sum(result.played for result in results),
        reused=sum(reply.reused for reply in replies),
        usage=total_usage(reply.usage for reply in replies),
        cost=total_cost(step.cost for step in billed),
        judge_cost=total_cost([each.cost for each in gradings] + [each.cost for each in results]),
        model_seconds=round(seconds, 4),
        first_token_seconds=first_token,
        wait_seconds=round(waited, 4),
        model=_answering_model(targets_own),
        changes=tuple(dict.fromkeys(_changes(replies))),
        fixtures=calls.fixtures,
        unexercised=unexercised(case, steps),
        offered=untested.offered(case, steps),
        unwatched=untested.unwatched(case, steps),
        unsaid=untested.unsaid_replies(case, steps),
        transcript=tuple(steps),
        gradings=tuple(gradings),
        results=by_check,
    )
    return trial, questions
