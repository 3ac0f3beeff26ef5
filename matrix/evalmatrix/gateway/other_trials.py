"""Recognises another trial's words in what an agent sends or answers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, Request, User

SHORTEST_DISTINCTIVE = 12  # a shorter text could be inside another by chance


@dataclass(slots=True)
class TrialTexts:
    """What the user and the model said in one trial, stripped of outer spaces."""

    by_user: set[str] = field(default_factory=set)
    by_model: set[str] = field(default_factory=set)

    def add(self, other: "TrialTexts") -> None:
        self.by_user |= other.by_user
        self.by_model |= other.by_model

    def found_in(self, messages: Sequence[Message]) -> set[str]:
        """The texts that are whole messages among these."""
        asked = {message.text.strip() for message in messages if isinstance(message, User)}
        answered = {message.text.strip() for message in messages if isinstance(message, Assistant)}
        return (asked & self.by_user) | (answered & self.by_model)


def texts_of(case: Case) -> set[str]:
    """The texts that any trial of this case may contain, which therefore do not point to a previous trial."""
    texts = {""}
    for turn in case.turns:
        texts.add(turn.user.strip())
    for reply in case.replies:
        texts.add(reply.turn.user.strip())
    for message in case.history:
        if isinstance(message, User | Assistant):
            texts.add(message.text.strip())
    return texts


def quotes(text: str, theirs: Iterable[str], own: Iterable[str]) -> bool:
    """Whether a text contains another trial's words that are no part of this trial's."""
    own_words = "\n".join(own)
    return any(len(words) >= SHORTEST_DISTINCTIVE and words in text and words not in own_words for words in theirs)


def hints_at_other_trials(request: Request, theirs: Iterable[str], own: Iterable[str], trace: Iterable[object]) -> bool:
    """Whether a request quotes other trials, or repeats the user more often than the trace does.

    Another trial of the same case has the same words, so only their number gives it away.
    """
    spoken = [message.text for message in request.messages if isinstance(message, User | Assistant)]
    if quotes("\n".join([request.system, *spoken]), theirs, own):
        return True
    said = _user_texts(trace)
    return any(count > said[text] > 0 for text, count in _user_texts(request.messages).items())


def _user_texts(steps: Iterable[object]) -> Counter[str]:
    return Counter(step.text.strip() for step in steps if isinstance(step, User))


class PreviousTrial:
    """Recognises requests that repeat what was said in the worker's previous trial."""

    def __init__(self, last_trial: TrialTexts | None, case: Case, *, can_restart: bool) -> None:
        self.exists = last_trial is not None
        last_trial = last_trial or TrialTexts()
        self._own = texts_of(case)
        self._questions = last_trial.by_user - self._own
        self._replies = last_trial.by_model - self._own
        self._history = case.history
        self._can_restart = can_restart

    def carries_on(self, request: Request, first_turn: User) -> bool:
        """Whether a trial's first request holds a message of the last trial.

        A mere hint of one counts too, if it costs no more than a new process.
        """
        questions = self._questions - {first_turn.text.strip()}
        if TrialTexts(questions, self._replies).found_in(request.messages):
            return True
        if not self._can_restart:
            return False
        own = [*self._own, first_turn.text]
        return hints_at_other_trials(request, questions | self._replies, own, [*self._history, first_turn])

    def is_late(self, messages: Sequence[Message], turns: Sequence[User]) -> bool:
        """Whether a request contains the previous trial's user text, and none of this trial's."""
        asked = "\n".join(message.text for message in messages if isinstance(message, User))
        own = [turn.text.strip() for turn in turns]
        if any(text in asked for text in reversed(own)):
            return False
        return quotes(asked, self._questions, own)
