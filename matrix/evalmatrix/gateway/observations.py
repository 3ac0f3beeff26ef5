"""What the gateway observes of an agent besides the trace, and how it recognises a previous trial's requests."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from evalmatrix.base.jsonvalue import JsonObject, fingerprint
from evalmatrix.gateway.offered_tools import vendor_tools
from evalmatrix.providers.params import differences
from evalmatrix.providers.target import Target
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, Request, ToolResult, User

MAX_NOTES = 20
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


class Observations:
    """The prompts and tools that an agent sent in one trial, and notes for the report."""

    def __init__(self) -> None:
        self.prompts: dict[str, None] = {}
        self._tool_sets: set[str] = set()
        self._forms: set[str] = set()
        self.schemas: dict[str, JsonObject] = {}  # of the tools that it offered, by name
        self.notes: dict[str, None] = {}
        self.said = TrialTexts()
        self.refusal = ""  # why the last request that could not be read was refused
        self.ends_on_refusal = False  # in this turn, the target has answered no request since that one

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES:
            self.notes[text] = None

    def see_turn(self, user: User) -> None:
        self.ends_on_refusal = False
        self.said.by_user.add(user.text.strip())

    def see_reply(self, reply: Assistant) -> None:
        self.said.by_model.add(reply.text.strip())

    def see_request(self, request: Request, tools: str, target: Target, *, aside: bool) -> None:
        """`tools` is the fingerprint of the request's tools."""
        if not aside:
            self.prompts[request.system] = None
            self._tool_sets.add(tools)
        original = request.original
        has_rich_results = any(isinstance(each, ToolResult) and each.native for each in request.messages)
        asked = (request.controls, request.output_schema, original and (original.tuning, original.features))
        form = fingerprint(target.name, tools, asked, has_rich_results)
        if form in self._forms:
            return
        self._forms.add(form)
        for spec in request.tools:
            self.schemas.setdefault(spec.name, spec.parameters)
        _, notes = differences(target, request)
        for note in notes:
            self.note(note)
        harmless, _ = vendor_tools(request)
        for kind in harmless:
            self.note(f"the vendor runs the agent's {kind} tool itself, so its calls are not in the trace")

    def prompt_fingerprints(self) -> str:
        """One for each prompt, as an agent with sub-agents has several."""
        return " ".join(sorted(map(fingerprint, self.prompts)))

    def tool_fingerprints(self) -> str:
        return " ".join(sorted(self._tool_sets))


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
        distinctive = [text for text in self._questions if len(text) >= SHORTEST_DISTINCTIVE]
        if not distinctive:
            return False
        asked = "\n".join(message.text for message in messages if isinstance(message, User))
        own = [turn.text.strip() for turn in turns]
        if any(text in asked for text in reversed(own)):
            return False
        return any(text in asked and text not in "\n".join(own) for text in distinctive)
