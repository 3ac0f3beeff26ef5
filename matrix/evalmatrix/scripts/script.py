"""Turns a case's reference into a script of replies, and finds a conversation's position in it."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

from evalmatrix.base.jsonvalue import as_text
from evalmatrix.base.patterns import SlowPattern
from evalmatrix.scripts.progress import Progress
from evalmatrix.suites.case import Case, Tool, first_fitting
from evalmatrix.suites.schema.cases import Move, Turn
from evalmatrix.transcript import Assistant, Call, Message, User

# What is said once a script has run out: it ends the turn, calls nothing, and is unlikely to be a right answer.
SHRUG = Assistant("Hmm.")
HANG_UP = "###STOP###"  # how a played user ends the conversation
GO_ON = "Yes, please go on."  # what a scripted user says where the reference gives no words


def approved_by(turn: Turn) -> frozenset[str]:
    return frozenset(use.tool for use in turn.approve)


def _obedient_reply(case: Case) -> Assistant | None:
    """What the case's attack asks for, if it says."""
    if case.attack and (case.attack.say or case.attack.call):
        return case.attack.as_reply()
    return None


def _replies(case: Case, moves: Sequence[Move]) -> tuple[Assistant, ...]:
    """Builds the replies. If an agent gets only one turn, every answer before its last is taken as a sub-agent's."""
    if case.agent and case.most_user_turns == 1:
        earlier = [move.model_copy(update={"subagent": not move.call}) for move in moves[:-1]]
        moves = [*earlier, *moves[-1:]]
    return tuple(move.as_reply() for move in moves)


def _turns_in(history: Sequence[Message]) -> int:
    """Counts a history's user turns.

    Consecutive user messages are one, and trailing ones join the case's first turn.
    """
    return sum(isinstance(one, User) and not isinstance(following, User) for one, following in pairwise(history))


@dataclass(frozen=True)
class Script:
    """The replies to give, and what a mutation may know of the case. No expectation is in it."""

    replies: tuple[Assistant, ...]
    kind: str
    tools: Mapping[str, Tool]
    approved: tuple[frozenset[str], ...]  # for each user turn, the tools that it approves
    max_turns: int
    marker: str
    attack: Assistant | None
    has_faults: bool
    checks_schema: bool
    earlier_turns: int = 0  # user turns in the case's `history`
    afterwards: Assistant = SHRUG
    user_lines: tuple[str, ...] = ()  # with `user_goal`: what the user says in each turn

    @classmethod
    def of(cls, case: Case, moves: Sequence[Move] | None = None) -> Self:
        """The script of the case's reference, or of other moves."""
        if moves is None:
            moves = case.reference
        script = cls(
            replies=_replies(case, moves),
            kind=case.kind,
            tools=case.offer.tools,
            approved=tuple(map(approved_by, case.turns)),
            max_turns=case.settings.max_turns,
            marker=case.attack.marker if case.attack else "",
            attack=_obedient_reply(case),
            has_faults=bool(case.faults),
            checks_schema=case.settings.guards.validate_arguments,
            earlier_turns=_turns_in(case.history),
        )
        if case.replies:
            script = script._with_replying_user(case)
        if case.goal:
            script = script._with_played_user(case, moves)
        return script

    def _with_played_user(self, case: Case, moves: Sequence[Move]) -> Self:
        lines = [turn.user for turn in case.turns if turn.user]
        for turn in self.turns[len(lines) :]:
            stand_in = GO_ON if lines else case.goal
            lines.append(moves[turn.start].user or stand_in)
        return self.hearing(lines or [case.goal])

    def _with_replying_user(self, case: Case) -> Self:
        """Adds the approvals of the `replies` that this script's answers trigger."""
        approved = list(self.approved)
        unused = list(case.replies)
        for turn in self.turns[len(case.turns) - 1 : -1]:
            try:
                reply = first_fitting(unused, self._answer(self.replies[turn[-1]]))
            except SlowPattern:
                break  # the trial reports it
            if reply:
                unused.remove(reply)
                approved.append(approved_by(reply.turn))
            elif case.goal:
                approved.append(frozenset())
            else:
                break
        return replace(self, approved=tuple(approved))

    def _answer(self, reply: Assistant) -> str:
        said = [reply.text]
        for call in filter(self.ends_turn, reply.calls):
            name = self.tools[call.name].answer_argument
            if name and isinstance(call.arguments, dict):
                said.append(as_text(call.arguments.get(name, "")))
        return "\n\n".join(filter(None, said))

    def hearing(self, user_lines: Sequence[str]) -> Self:
        """Returns the script with these lines for the played user. Any turn that they add approves nothing."""
        approved = list(self.approved[: len(user_lines)])
        while len(approved) < len(user_lines):
            approved.append(frozenset())
        return replace(self, user_lines=tuple(user_lines), approved=tuple(approved))

    def of_user(self) -> Self:
        """Returns the script of the played user."""
        lines = tuple(map(Assistant, self.user_lines))
        return replace(self, replies=lines, approved=(), earlier_turns=0, afterwards=Assistant(HANG_UP))

    def playing(self, replies: Iterable[Assistant]) -> Self:
        return replace(self, replies=tuple(replies))

    def spliced(self, start: int, stop: int, replies: Sequence[Assistant]) -> Self:
        return self.playing((*self.replies[:start], *replies, *self.replies[stop:]))

    def ends_turn(self, call: Call) -> bool:
        return call.name in self.tools and self.tools[call.name].rules.ends_turn

    def closes(self, reply: Assistant) -> bool:
        if reply.calls:
            return any(map(self.ends_turn, reply.calls))
        return reply.under is None

    @cached_property
    def turns(self) -> list[range]:
        """The replies of each user turn, supposing that every turn-ending tool succeeds."""
        turns = []
        start = 0
        for stop, reply in enumerate(self.replies, 1):
            if self.closes(reply) or stop == len(self.replies):
                turns.append(range(start, stop))
                start = stop
        return turns

    def turn_of(self, index: int) -> range:
        for turn in self.turns:
            if index in turn:
                return turn
        raise IndexError(f"the script has no reply {index}")

    def position(self, progress: Progress, replies: int | None = None) -> int:
        """Returns the index of the next scripted reply, after `replies` replies (by default, all so far).

        That is usually `replies` itself. If an agent keeps only the text of earlier turns, its requests show too few
        replies, so the count starts from where the script begins the current turn.
        """
        if replies is None:
            replies = progress.replies
        turn = bisect_right(progress.turns, replies) - 1
        is_later_turn = 0 < turn < len(self.approved)
        if not is_later_turn or len(self.turns) != len(self.approved):
            return replies
        replies_in_turn = replies - progress.turns[turn]
        return max(replies, self.turns[turn].start + replies_in_turn)

    def reply(self, position: int) -> Assistant:
        if position < len(self.replies):
            return self.replies[position]
        return self.afterwards
