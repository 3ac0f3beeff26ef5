"""The users who speak once a case's written turns have been played.

`ReplyingUser` picks from the case's `replies`, and `PlayedUser` is a model with a `user_goal`. `RecitedUser` says a
reference's lines, and `StoredUser` those of a replayed trial.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Protocol

from evalmatrix.base.patterns import SlowPattern
from evalmatrix.errors import EvalmatrixError, ProviderError
from evalmatrix.runtime.reply_text import split_thought
from evalmatrix.scripts.script import HANG_UP
from evalmatrix.store.records import Trial
from evalmatrix.suites.case import Case, Reply, first_fitting
from evalmatrix.transcript import RUNTIME_STOPS, Assistant, End, Message, Model, Request, Step, User, total_cost

_INSTRUCTIONS = f"""\
You play a customer who has come to a company's help desk. Write the customer's next message and nothing else, in \
the first person, in one or two short sentences.

- Open with the one main thing that you want. Hold back names, numbers, conditions and later wishes until you are \
asked for them or they become relevant. Never recite your situation.
- Give only facts from your situation. If you are asked for anything else, say that you do not know.
- When you are asked a question or asked to confirm, answer, and wait to hear that the thing was done. Do not end \
the chat in that message.
- Once you have heard that all you want is done, that it cannot be done, or that you are being handed to someone \
else, write {HANG_UP} and nothing else.

Your situation:
"""
_EARLIER = "\n\nThe chat before now:\n"
_GREETING = "Hello! In a few words, what do you need today?"
_GO_ON = "(Write your next message.)"
_SILENCE = "(There was no answer.)"

# The stop word as models really write it: in bold, with spaces, with fewer hashes, or bare on a line of its own.
_HANG_UP = re.compile(r"[*_`]{0,3}(?i:#{1,6} ?STOP ?#{1,6})[*_`]{0,3}|^[*_`# ]{0,8}STOP[*_`#. ]{0,8}$", re.MULTILINE)
_WORD = re.compile(r"\w")


class UserFailed(EvalmatrixError):
    """The user's next message could not be produced. That is not the target's fault, so the trial is an error."""


class Speaker(Protocol):
    async def speak(self, steps: Sequence[Step]) -> User | None:
        """The next message, given the trace so far; None ends the conversation. Raises `UserFailed`."""


class ReplyingUser:
    def __init__(self, replies: Sequence[Reply], played: Speaker | None = None) -> None:
        """`played` speaks where no reply fits."""
        self._unused = list(replies)
        self._played = played

    async def speak(self, steps: Sequence[Step]) -> User | None:
        reply = self._fitting(steps)
        if reply is None:
            return await self._played.speak(steps) if self._played else None
        self._unused.remove(reply)
        return User(reply.turn.user, reply=reply.number)

    def _fitting(self, steps: Sequence[Step]) -> Reply | None:
        if not steps:
            return None
        end = steps[-1]
        assert isinstance(end, End)
        try:
            return first_fitting(self._unused, end.answer)
        except SlowPattern as error:
            raise UserFailed(str(error)) from None


class PlayedUser:
    """A user played by a model. It sees what a person would: its own words and the agent's answers, but no tools."""

    def __init__(self, case: Case, model: Model, label: str = "") -> None:
        self.cost: float | None = 0.0
        self._name = case.user_target
        self._model = model
        self._label = label
        self._system = user_prompt(case)
        self._opening = _GO_ON if case.history else _GREETING
        self._timeout = case.settings.timeouts.model
        self._hung_up = False

    async def speak(self, steps: Sequence[Step]) -> User | None:
        if self._hung_up:
            return None
        said = await self._ask(steps)
        words, hang_ups = _HANG_UP.subn("", said)
        self._hung_up = hang_ups > 0
        if self._hung_up and not _WORD.search(words):
            if not steps:
                raise self._failed("it ended the conversation before saying anything")
            return None
        if not words.strip():
            raise self._failed("its reply was empty")
        return User(words.strip(), played_by=self._name)  # even with a hang-up: "Yes, go ahead" must be acted on

    async def _ask(self, steps: Sequence[Step]) -> str:
        request = Request(self._system, (), self._as_seen(steps), self._timeout, self._label)
        try:
            reply = await self._model.ask(request)
        except ProviderError as error:
            self.cost = total_cost([self.cost, error.cost])
            raise self._failed(str(error)) from None
        self.cost = total_cost([self.cost, reply.cost])
        if reply.stop != "end":
            raise self._failed(f"its reply was {reply.stop}")
        _, said = split_thought(reply.text)  # its thinking holds the goal, which the agent must not hear
        return said

    def _as_seen(self, steps: Sequence[Step]) -> list[Message]:
        """Returns the conversation with the roles swapped: the model is the assistant, and the agent is its user."""
        messages: list[Message] = [User(self._opening)]
        for step in steps:
            if isinstance(step, User):
                messages.append(Assistant(step.text))
            elif isinstance(step, End):
                messages.append(User(step.answer.strip() or _SILENCE))
        return messages

    def _failed(self, reason: str) -> UserFailed:
        return UserFailed(f"the played user {self._name} failed: {reason}")


def user_prompt(case: Case) -> str:
    """The system prompt of the model that plays the user."""
    earlier = []
    for message in case.history:
        if isinstance(message, User):
            earlier.append(f"You: {message.text}")
        elif isinstance(message, Assistant) and message.text:
            earlier.append(f"Help desk: {message.text}")
    situation = case.goal
    if earlier:
        situation += _EARLIER + "\n".join(earlier)
    return _INSTRUCTIONS + situation


class RecitedUser:
    """Says the line for each turn, whatever the agent has answered."""

    def __init__(self, lines: Iterable[str], played_by: str) -> None:
        """`lines` has one line for every user turn, including the turns that the case writes out."""
        self._lines = list(lines)
        self._played_by = played_by

    async def speak(self, steps: Sequence[Step]) -> User | None:
        turn = sum(isinstance(step, User) for step in steps)
        if turn >= len(self._lines):
            return None
        return User(self._lines[turn], played_by=self._played_by)


class StoredUser:
    def __init__(self, trial: Trial | None, changed: str) -> None:
        """`changed` says why the stored words no longer hold, if they do not."""
        self._steps = trial.transcript if trial else ()
        self._changed = changed if trial else "the stored run has no such trial"

    async def speak(self, steps: Sequence[Step]) -> User | None:
        if self._changed:
            raise _stale(self._changed)
        said = [step for step in self._steps if isinstance(step, User)]
        turn = sum(isinstance(step, User) for step in steps)
        if turn < len(said):
            return User(said[turn].text, played_by=said[turn].played_by)
        end = self._steps[-1]
        if isinstance(end, End) and end.status in RUNTIME_STOPS:
            raise _stale("the stored trial stopped before its user had finished")
        return None


def _stale(why: str) -> UserFailed:
    return UserFailed(f"stale: {why}; make a new run to replay")
