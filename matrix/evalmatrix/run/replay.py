"""Running the loop again on a stored run's model replies, with today's tools, guards and expectations."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace as replace_in
from typing import TYPE_CHECKING

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import as_text, plain
from evalmatrix.base.text import clip, listed
from evalmatrix.errors import InputError, Rejected
from evalmatrix.gate.differences import Subject, differences, setup_of
from evalmatrix.providers.target import Target
from evalmatrix.run.agents.builtin import BuiltInAgent
from evalmatrix.run.conversation import converse
from evalmatrix.run.grading import evidence
from evalmatrix.run.judge import AnswerCache
from evalmatrix.run.plan import Plan
from evalmatrix.run.played_results import ResultPlayer, remember_played
from evalmatrix.run.trial import judged, without_keys
from evalmatrix.run.users import StoredUser
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.store.records import Manifest, Row, Trial
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, Request, ToolResult, User, as_sent

if TYPE_CHECKING:
    from evalmatrix.run.agents.hosting import AgentHost

_PARTS_OF_A_REQUEST: dict[Subject, str] = {
    "model": "the model",
    "protocol": "the protocol",
    "parameters": "the parameters",
    "prompt": "the system prompt",
    "tools": "the tool definitions",
    "schema": "the output schema",
    "goal": "the user's goal",
    "user": "the model that plays the user",
}


def _told(message: Message) -> tuple[str, str]:
    if isinstance(message, ToolResult):
        return "a tool error" if message.is_error else "a tool result", as_text(plain(message.content))
    if isinstance(message, User):
        attached = "".join(f"[attachment {each.digest[:8]}] " for each in message.attachments)
        return "a user turn", attached + message.text
    return "a reply", message.text + "".join(as_text([call.name, call.arguments]) for call in message.calls)


def _quoted(message: Message) -> str:
    what, text = _told(message)
    return f"{what} {clip(text)}"


def _stale(why: str) -> Rejected:
    return Rejected(f"stale: {why}; make a new run to replay")


class StoredModel:
    """Replays a trial's replies while the conversation matches the stored one. Otherwise raises `Rejected`."""

    def __init__(self, trial: Trial | None, changed: str) -> None:
        self._messages = list(as_sent(trial.transcript)) if trial else []
        self._changed = changed
        self._checked = 0

    async def ask(self, request: Request) -> Assistant:
        if self._changed:
            raise _stale(self._changed)
        for sent, stored in zip(request.messages[self._checked :], self._messages[self._checked :], strict=False):
            if _told(sent) != _told(stored):
                raise _stale(f"the model would get {_quoted(sent)} where it got {_quoted(stored)}")
        self._checked = len(request.messages)
        following = self._messages[self._checked : self._checked + 1]
        if not following or not isinstance(following[0], Assistant):
            raise _stale("the stored trial has no reply at this point")
        return following[0]


def _changes(now: Manifest, then: Manifest, target: str) -> dict[str, str]:
    """Maps each case to what has changed in all of its requests since the stored run."""
    parts: dict[str, list[str]] = {}
    for difference in differences(setup_of(now, target), setup_of(then, target)):
        part = _PARTS_OF_A_REQUEST.get(difference.subject)
        for case in difference.cases or then.cases:
            if part and part not in parts.get(case, ()):
                parts.setdefault(case, []).append(part)
    return {case: f"{' and '.join(changed)} changed" for case, changed in parts.items()}


def _problems(plan: Plan, run: StoredRun) -> list[str]:
    stored = run.manifest
    problems = []
    if absent := [name for name in plan.targets if name not in stored.targets]:
        problems.append(f"run {stored.id} has no replies of {listed(absent)}; choose from {listed(stored.targets)}")
    if redacted := dict.fromkeys(row.case for row in _rows(plan, run) if row.redacted):
        what = f"`redact` changed the replies or results of {listed(redacted)}"
        problems.append(f"{what}, so they cannot be replayed; run them instead")
    return problems


def _rows(plan: Plan, run: StoredRun) -> Iterator[Row]:
    for target in plan.targets:
        for row in run.rows(target):
            if row.case in plan.cases:
                yield row


def replaying(plan: Plan, run: StoredRun) -> Plan:
    """The plan with the stored run's trial counts. Raises `InputError` for what cannot be replayed."""
    if problems := _problems(plan, run):
        raise InputError(*problems)
    stored = run.manifest
    counts: dict[str, dict[str, int]] = {name: {} for name in plan.targets}
    for row in _rows(plan, run):
        counts[row.target][row.case] = max(row.trial, stored.planned(row.target, row.case))
    targets = {}
    for name, info in plan.manifest.targets.items():
        targets[name] = replace(info, rates=stored.targets[name].rates, judge=stored.targets[name].judge)
    manifest = replace(
        plan.manifest, targets=targets, counts=counts, auto=stored.auto, replay_of=stored.replay_of or stored.id
    )
    return replace_in(plan, manifest=manifest)


async def replayed(
    plan: Plan, run: StoredRun, real_tools: Callable[[Case], RealTools | None], agents: "AgentHost | None" = None
) -> AsyncIterator[Trial]:
    changes = {target: _changes(plan.manifest, run.manifest, target) for target in plan.manifest.targets}
    for target, case_id in plan.manifest.cells():
        case = plan.cases[case_id]
        changed = changes[target].get(case_id, "")
        stored_trials = run.trials(target, case_id)
        upcoming = next(stored_trials, None)
        for number in range(1, plan.manifest.planned(target, case_id) + 1):
            stored = None
            if upcoming and upcoming.trial == number:
                stored = upcoming
                upcoming = next(stored_trials, None)
            stage = Stage(case, real_tools(case), _stored_results(case, stored))
            yield await _replay(stage, plan.targets[target], number, stored, changed, agents)


def _stored_results(case: Case, stored: Trial | None) -> ResultPlayer:
    answers = AnswerCache()
    remember_played(answers, case, stored.transcript if stored else ())
    return ResultPlayer(answers, StoredModel(None, "no result was played for this call in the stored trial"), case)


async def _replay(
    stage: Stage, target: Target, number: int, stored: Trial | None, changed: str, agents: "AgentHost | None"
) -> Trial:
    case = stage.case
    if stored is None:
        changed = "the stored run has no such trial"
    user = StoredUser(stored, changed) if case.goal else None
    if not (case.agent and agents):
        await converse(stage, BuiltInAgent(stage, StoredModel(stored, changed)), user)
        return _judged(stage, target, number, stored)
    async with agents.replaying(stage, target, stored, changed) as agent:
        await converse(stage, agent, user)
    stage.steps = without_keys(stage.steps, agents.scrubber)
    return agent.with_observations(_judged(stage, target, number, stored), agents.scrubber)


def _judged(stage: Stage, target: Target, number: int, stored: Trial | None) -> Trial:
    """Judges a replayed trial. A stored grading is reused only if the judge would be shown the same."""
    if stored is None:
        return judged(target.name, stage.case, number, stage.steps)
    gradings = stored.gradings
    if gradings and list(evidence(stage.steps)) != list(evidence(stored.transcript)):
        gradings = ()
    trial = judged(target.name, stage.case, number, stage.steps, gradings)
    return replace(trial, user_cost=stored.user_cost, sent=stored.sent)
