"""Knowing a request that belongs to a worker's last trial, or that carries on its conversation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, User

_TELLING_LENGTH = 12  # a shorter text could be inside another by chance


@dataclass(slots=True)
class TrialTexts:
    """In one trial, each text without its outer spaces."""

    by_user: set[str] = field(default_factory=set)
    by_model: set[str] = field(default_factory=set)


def _texts_of(case: Case) -> set[str]:
    """Those that any trial of this case may hold, so that they tell nothing of the last one."""
    texts = {""}
    for turn in case.turns:
        texts.add(turn.user.strip())
    for reply in case.replies:
        texts.add(reply.turn.user.strip())
    for message in case.history:
        if isinstance(message, User | Assistant):
            texts.add(message.text.strip())
    return texts


class Leftovers:
    def __init__(self, last_trial: TrialTexts | None, case: Case) -> None:
        self.are_possible = last_trial is not None
        last_trial = last_trial or TrialTexts()
        own = _texts_of(case)
        self._questions = last_trial.by_user - own
        self._replies = last_trial.by_model - own

    def carries_on(self, messages: Sequence[Message], first_turn: User) -> bool:
        """Whether a trial's first request holds a message of the last trial."""
        questions = self._questions - {first_turn.text.strip()}
        for message in messages:
            if isinstance(message, Assistant) and message.text.strip() in self._replies:
                return True
            if isinstance(message, User) and message.text.strip() in questions:
                return True
        return False

    def is_late(self, messages: Sequence[Message], turns: Sequence[User]) -> bool:
        """Whether a request is about what the last trial's user said, and about nothing that this one's did."""
        telling = [text for text in self._questions if len(text) >= _TELLING_LENGTH]
        if not telling:
            return False
        asked = "\n".join(message.text for message in messages if isinstance(message, User))
        own = [turn.text.strip() for turn in turns]
        if any(text in asked for text in reversed(own)):
            return False
        return any(text in asked and text not in "\n".join(own) for text in telling)
