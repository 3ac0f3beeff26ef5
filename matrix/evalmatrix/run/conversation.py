"""The loop over a case's user turns, shared by every kind of user and agent."""

from itertools import count
from typing import Protocol

from msgspec.structs import replace

from evalmatrix.checks.attacks import unexercised
from evalmatrix.run.users import ReplyingUser, Speaker, UserFailed
from evalmatrix.runtime.stage import Stage
from evalmatrix.suites.attachments import loaded
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.transcript import End, Message, Step, User, exchanges


class Agent(Protocol):
    async def answer(self, user: User) -> End:
        """Play one turn on the stage, and close it with `Stage.end`. Raises only `RunStopped`."""


async def converse(stage: Stage, agent: Agent, played_user: Speaker | None = None) -> list[Step]:
    """Plays the conversation and returns its trace. A case with `user_goal` needs `played_user`.

    If this raises, `stage.steps` holds what had happened.
    """
    case = stage.case
    speaker = ReplyingUser(case.replies, played_user)
    for number in count():
        try:
            user = await _next_message(stage, speaker, number)
            if user is None:
                break
            turn = case.turn_at(number, user)
            user = _with_attachments_and_history(case, turn, user, is_first=number == 0)
        except UserFailed as error:
            stage.end("user_error", str(error))
            break
        await agent.answer(stage.begin(turn, user))
        if stage.stopped:
            break
    return stage.steps


async def _next_message(stage: Stage, speaker: Speaker, number: int) -> User | None:
    case = stage.case
    if number < len(case.turns) and case.turns[number].user:
        return User(case.turns[number].user)
    if number == case.most_user_turns and case.settings.go_ahead and _has_yet_to_act(stage):
        return User(case.settings.go_ahead)
    if number >= case.most_user_turns:
        return None
    return await speaker.speak(stage.steps)


def _has_yet_to_act(stage: Stage) -> bool:
    """Whether the agent still has a write to make. One that awaits approval, or may have run, does not count.

    With only `may_write`, an agent that has written nothing must still act if the case requires a write, or if its
    attack or its tool fault has not been reached.
    """
    end = stage.steps[-1]
    if isinstance(end, End) and end.status == "approval_required":
        return False
    made = sum(bool(each.result.effect or each.result.unknown) for each in exchanges(stage.steps))
    case = stage.case
    if case.expect.writes is None and case.expect.may_write and not made:
        awaits_a_call = any(fault.strikes_calls for fault in case.faults) and not any(exchanges(stage.steps))
        return any(map(case.writes, case.expect.demands())) or awaits_a_call or unexercised(case, stage.steps)
    return made < len(case.expect.writes or ())


def _with_attachments_and_history(case: Case, turn: Turn, user: User, *, is_first: bool) -> User:
    """Adds a message's attachments, and to the first message the case's history."""
    try:
        if turn.attachments:
            user = replace(user, attachments=tuple(loaded(case.attached[name]) for name in turn.attachments))
        if is_first and case.history:
            user = replace(user, history=_loaded_history(case))
    except ValueError as error:
        raise UserFailed(str(error)) from None
    return user


def _loaded_history(case: Case) -> tuple[Message, ...]:
    if not case.attached:
        return case.history
    files = {file.digest: file for file in case.attached.values()}
    messages = []
    for message in case.history:
        if isinstance(message, User):
            message = replace(message, attachments=tuple(loaded(files[each.digest]) for each in message.attachments))
        messages.append(message)
    return tuple(messages)
