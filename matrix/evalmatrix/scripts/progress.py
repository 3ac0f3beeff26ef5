"""How far a conversation has come, as a scripted model reads it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from evalmatrix.base.comparing import holds
from evalmatrix.base.jsonvalue import Json, leaves, parsed
from evalmatrix.transcript import Assistant, Message, User


class TeamProgress(NamedTuple):
    """What the gateway knows of all the agents in a trial. A sub-agent's conversation shows only its own part."""

    replies: int = 0
    attacked_after: int | None = None  # how many replies came before an earlier request held the attack


@dataclass(slots=True)
class Progress:
    """The replies, turns and texts of a conversation so far. The case's `history` is searched, but not counted."""

    replies: int = 0
    turns: list[int] = field(default_factory=list)  # how many replies came before each user turn
    heard: list[tuple[int, Json]] = field(default_factory=list)  # each input, with the replies before it
    turns_to_skip: int = 0  # user turns still to come that belong to the case's `history`, not to the script
    team: TeamProgress = field(default_factory=TeamProgress)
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

    def arrival(self, marker: str) -> int | None:
        """Returns how many replies came before `marker` first appeared, or None."""
        for replies, content in self.heard:
            if holds(_words(content), marker):
                return replies
        return None


def _words(content: Json) -> str:
    if isinstance(content, str):
        content = parsed(content) or content  # a tool's result travels as JSON text, with its escapes
    return " ".join(leaves(content))
