"""Running the loop again on a stored run's model replies, with today's tools, guards and expectations."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace as replace_in

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import as_text, plain
from evalmatrix.base.text import clip, listed
from evalmatrix.errors import InputError, Rejected
from evalmatrix.run.agents.builtin import BuiltInAgent
from evalmatrix.run.conversation import converse
from evalmatrix.run.judge import evidence
from evalmatrix.run.plan import Plan
from evalmatrix.run.trial import judged
from evalmatrix.run.users.stored import StoredUser
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.store.records import Manifest, Trial
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, Request, ToolResult, User, as_sent


def _told(message: Message) -> tuple[str, str]:
    if isinstance(message, ToolResult):
        return "a tool error" if message.is_error else "a tool result", as_text(plain(message.content))
    if isinstance(message, User):
        attached = "".join(f"[attachment {each.digest[:8]}] " for each in message.attachments)
        return "a user turn", attached + message.text
    return "a reply", message.text + "".join(as_text([call.name, call.arguments]) for call in message.calls)


def _stale(why: str) -> Rejected:
    return Rejected(f"stale: {why}; make a new run to replay")


class StoredModel:
    """Gives a stored reply only to the very request that it answered."""

    def __init__(self, trial: Trial | None, changed: str) -> None:
        self._messages = list(as_sent(trial.transcript)) if trial else []
        self._changed = changed if trial else "the stored run has no such trial"
        self._checked = 0

    async def ask(self, request: Request) -> Assistant:
        if self._changed:
            raise _stale(self._changed)
        for sent, stored in zip(request.messages[self._checked :], self._messages[self._checked :], strict=False):
            if (now := _told(sent)) != (then := _told(stored)):
                raise _stale(f"the model would get {now[0]} {clip(now[1])} where it got {then[0]} {clip(then[1])}")
        self._checked = position = len(request.messages)
        if position >= len(self._messages) or not isinstance(reply := self._messages[position], Assistant):
            raise _stale("the stored trial has no reply at this point")
        return reply


def _change(now: Manifest, then: Manifest, target: str, case: str) -> str:
    """What every request of this case differs in."""
    if case not in then.cases:
        return ""
    ours, theirs = now.targets[target], then.targets[target]
    today, stored = now.case_as_run(target, case), then.case_as_run(target, case)
    pairs = {
        "the model": (ours.model, theirs.model),
        "the protocol": (ours.protocol, theirs.protocol),
        "the parameters": (ours.params, theirs.params),
        "the system prompt": (ours.prompt or today.prompt, theirs.prompt or stored.prompt),
        "the tool definitions": (today.tools, stored.tools),
        "the output schema": (today.output_schema, stored.output_schema),
        "the user's goal": (today.goal, stored.goal),
        "the model that plays the user": (today.user_target, stored.user_target),
    }
    changed = [name for name, (new, old) in pairs.items() if new != old]
    return f"{' and '.join(changed)} changed" if changed else ""


def replaying(plan: Plan, run: StoredRun) -> Plan:
    """The plan with the stored run's trial counts. Raises `InputError` for what cannot be replayed."""
    stored, problems = run.manifest, []
    if absent := [name for name in plan.targets if name not in stored.targets]:
        problems.append(f"run {stored.id} has no replies of {listed(absent)}; choose from {listed(stored.targets)}")
    if own := [case.id for case in plan.cases.values() if case.agent]:
        problems.append(
            f"your own agent's model calls are not stored, so {listed(own)} cannot be replayed; leave that suite out"
        )
    counts: dict[str, dict[str, int]] = {name: {} for name in plan.targets}
    hidden: dict[str, None] = {}
    for row in (row for name in plan.targets for row in run.rows(name) if row.case in plan.cases):
        counts[row.target][row.case] = max(row.trial, stored.planned(row.target, row.case))
        if row.redacted:
            hidden[row.case] = None
    if hidden:
        problems.append(
            f"`redact` changed the replies or results of {listed(hidden)}, so they cannot be replayed; run them instead"
        )
    if problems:
        raise InputError(*problems)
    targets = {name: replace(info, rates=stored.targets[name].rates) for name, info in plan.manifest.targets.items()}
    manifest = replace(
        plan.manifest, targets=targets, counts=counts, auto=stored.auto, replay_of=stored.replay_of or stored.id
    )
    return replace_in(plan, manifest=manifest)


async def replayed(plan: Plan, run: StoredRun, real_tools: Callable[[Case], RealTools | None]) -> AsyncIterator[Trial]:
    for target, case_id in plan.manifest.cells():
        case, changed = plan.cases[case_id], _change(plan.manifest, run.manifest, target, case_id)
        trials = run.trials(target, case_id)
        upcoming = next(trials, None)
        for number in range(1, plan.manifest.planned(target, case_id) + 1):
            stored = None
            if upcoming and upcoming.trial == number:
                stored, upcoming = upcoming, next(trials, None)
            stage = Stage(case, real_tools(case))
            user = StoredUser(stored, changed) if case.goal else None
            steps = await converse(stage, BuiltInAgent(stage, StoredModel(stored, changed)), user)
            graded = stored and stored.gradings and list(evidence(steps)) == list(evidence(stored.transcript))
            trial = judged(target, case, number, steps, stored.gradings if stored and graded else ())
            yield replace(trial, user_cost=stored.user_cost) if stored else trial
