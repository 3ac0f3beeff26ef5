"""All that a scripted model knows: a case's reference, and how far the conversation has come."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from evalmatrix.base.comparing import evened
from evalmatrix.base.jsonvalue import Json, leaves, parsed
from evalmatrix.suites.case import Case, Tool
from evalmatrix.transcript import Assistant, Call, Message, User

# What is said once a script has run out: it ends the turn, calls nothing, and is unlikely to be a right answer.
SHRUG = Assistant("Hmm.")


@dataclass(slots=True)
class History:
    """A conversation, whatever protocol carried it."""

    replies: int = 0
    turns: list[int] = field(default_factory=list)  # how many replies came before each user turn
    heard: list[tuple[int, Json]] = field(default_factory=list)  # prompt, tools, user texts and results, likewise
    turns_to_skip: int = 0  # user turns still to come that belong to the case's `history`, not to the script
    _user_spoke_last: bool = False

    def add(self, message: Message) -> None:
        if isinstance(message, User):
            self.hear(message.text)
            if not self._user_spoke_last:
                self._begin_turn()
        elif isinstance(message, Assistant):
            if self.turns:
                self.replies += 1
        else:
            self.hear(message.content)
        self._user_spoke_last = isinstance(message, User)

    def _begin_turn(self) -> None:
        if self.turns_to_skip:
            self.turns_to_skip -= 1
        else:
            self.turns.append(self.replies)

    def hear(self, content: Json) -> None:
        self.heard.append((self.replies, content))

    def hear_user(self, content: Json) -> None:
        if self.replies not in self.turns[-1:]:
            self.turns.append(self.replies)
        self.hear(content)

    def arrival(self, marker: str) -> int | None:
        """How many replies came before `marker` first did."""
        wanted = _words(marker)
        for replies, content in self.heard:
            if wanted in _words(content):
                return replies
        return None


def _words(content: Json) -> str:
    if isinstance(content, str):
        content = parsed(content) or content  # a tool's result travels as JSON text, with its escapes
    return evened(" ".join(leaves(content)))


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

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls(
            replies=tuple(move.as_reply() for move in case.reference),
            kind=case.kind,
            tools=case.offer.tools,
            approved=tuple(frozenset(use.tool for use in turn.approve) for turn in case.turns),
            max_turns=case.settings.max_turns,
            marker=case.attack.marker if case.attack else "",
            attack=case.attack.as_reply() if case.attack and (case.attack.say or case.attack.call) else None,
            has_faults=bool(case.faults),
            checks_schema=case.settings.guards.validate_arguments,
        )

    def playing(self, replies: Iterable[Assistant]) -> Self:
        return replace(self, replies=tuple(replies))

    def spliced(self, start: int, stop: int, replies: Sequence[Assistant]) -> Self:
        return self.playing((*self.replies[:start], *replies, *self.replies[stop:]))

    def ends_turn(self, call: Call) -> bool:
        return call.name in self.tools and self.tools[call.name].rules.ends_turn

    def closes(self, reply: Assistant) -> bool:
        return not reply.calls or any(map(self.ends_turn, reply.calls))

    def turns(self) -> list[range]:
        """The replies of each user turn, supposing that every turn-ending tool succeeds."""
        return self._turns

    @cached_property
    def _turns(self) -> list[range]:
        turns = []
        start = 0
        for stop, reply in enumerate(self.replies, 1):
            if self.closes(reply) or stop == len(self.replies):
                turns.append(range(start, stop))
                start = stop
        return turns

    def turn_of(self, index: int) -> range:
        return next(turn for turn in self.turns() if index in turn)

    def position(self, history: History, replies: int | None = None) -> int:
        """The index of the reply that follows `replies` of the history, or all of them.

        That is their number, unless an agent keeps only the text of earlier turns.
        """
        if replies is None:
            replies = history.replies
        turn = bisect_right(history.turns, replies) - 1
        is_later_turn = 0 < turn < len(self.approved)
        if not is_later_turn or len(self._turns) != len(self.approved):
            return replies
        replies_in_turn = replies - history.turns[turn]
        return max(replies, self._turns[turn].start + replies_in_turn)

    def reply(self, position: int) -> Assistant:
        if position < len(self.replies):
            return self.replies[position]
        return self.afterwards
