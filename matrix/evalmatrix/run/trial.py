"""From a trace to the trial that is stored."""

from collections.abc import Sequence

from evalmatrix import checks
from evalmatrix.checks.attacks import unexercised
from evalmatrix.runtime.speech import as_heard
from evalmatrix.store.records import Trial
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, End, Exchange, Grading, Step, exchanges, total_cost, total_usage

UNKNOWN_TOOL = "(unknown)"  # in place of a name that the model made up, which could be any text


def _tool_name(case: Case, exchange: Exchange) -> str:
    name = exchange.call.name
    offered_by_agent = case.agent and exchange.result.reason not in ("unknown_tool", "unfinished", "malformed")
    return name if offered_by_agent or name in case.suite.tools else UNKNOWN_TOOL


def judged(target: str, case: Case, number: int, steps: Sequence[Step], gradings: Sequence[Grading] = ()) -> Trial:
    steps = as_heard(case, steps)
    replies = [step for step in steps if isinstance(step, Assistant) and not step.by_agent]
    targets_own = [reply for reply in replies if not reply.aside]
    every, problems, end = list(exchanges(steps)), checks.problems(case, steps, gradings), steps[-1]
    assert isinstance(end, End)
    own = [each for each in every if not each.result.injected]
    return Trial(
        target=target,
        case=case.id,
        trial=number,
        verdict=checks.verdict(problems),
        status=end.status,
        problems=tuple(problems),
        turns=len(replies),
        tools=tuple(_tool_name(case, each) for each in every if each.result.injected != "repeated_call"),
        blocked=sum(each.result.outcome == "blocked" and each.result.reason != "unfinished" for each in own),
        usage=total_usage(reply.usage for reply in replies),
        cost=total_cost(step.cost for step in steps if isinstance(step, Assistant | End)),
        judge_cost=total_cost(grading.cost for grading in gradings),
        model_seconds=round(sum(reply.seconds for reply in replies), 4),
        first_token_seconds=targets_own[0].first_token if targets_own else None,
        wait_seconds=round(sum(reply.waited for reply in replies) + end.waited, 4),
        model=next((reply.model for reply in reversed(targets_own) if reply.model), ""),
        fixtures=tuple(sorted({used for each in every for used in each.result.fixtures})),
        unexercised=unexercised(case, steps),
        transcript=tuple(steps),
        gradings=tuple(gradings),
    )
