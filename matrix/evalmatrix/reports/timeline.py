"""Turns a trace into a timeline for reports: each call with its result, and each failed check at its step."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import plural, printable
from evalmatrix.reports.criteria import CheckLine, Purpose, check_lines, purpose_of
from evalmatrix.reports.excerpts import excerpt, shortened
from evalmatrix.reports.figures import amount, duration, money
from evalmatrix.reports.wording import cause_label, to_ship
from evalmatrix.store.records import CaseInfo, Sent, Trial
from evalmatrix.transcript import Assistant, Attachment, Call, End, Problem, Record, Step, ToolResult, Usage, User

EntryKind: TypeAlias = Literal[
    "user",
    "reasoning",
    "commentary",  # said on the way to a call
    "reply",
    "side_call",  # an agent's call to another model, such as a guardrail
    "call",
    "answer",  # what the user got, where that is not the model's last reply
    "end",
]

_UNANSWERED = "unanswered"  # the reason of a result that stands in for one that never came
_NAME_CHARACTERS = 200
_PROBLEM_CHARACTERS = 600  # a failed check's text gets at least this many


class FailedCheck(Record, frozen=True):
    check: str
    text: str
    cause: str
    unsafe: bool = False


class Entry(Record, frozen=True):
    """One thing said or done. Its texts are printable, and may be cut short."""

    kind: EntryKind
    step: int = 0  # counted from 1, as displayed; 0 in a history, and where only the tool's name is known
    name: str = ""  # the tool, the model of a side call, or the status at an end
    body: str = ""  # the words, or the arguments
    result_step: int = 0
    outcome: str = ""
    result: str = ""
    attack: str = ""  # the part of a user's words, or of a result, that is the case's marker
    marker_name: str = ""  # "attack" or "trigger", where there is such a part
    agent: str = ""  # which of a team's agents this is from, as in "sub-agent: ask_billing"; empty for the first
    under: int = 0  # the `result_step` of the call whose code led to this
    depth: int = 0  # how many calls it is under
    attachments: tuple[Attachment, ...] = ()  # without their content
    tags: tuple[str, ...] = ()
    failed: tuple[FailedCheck, ...] = ()
    spent: str = ""  # the time and tokens of a model call, on its first entry
    body_key: str = ""  # fingerprint of the whole body
    result_key: str = ""  # fingerprint of the outcome and the whole result
    history: bool = False  # part of the earlier conversation that the case supplied
    played: bool = False  # a model wrote this user message
    unasked: bool = False  # the case repeated this call, or an agent's own code made it: the model did not


class Timeline(Record, frozen=True):
    title: str
    verdict: str  # empty for an outline: a tool sequence and no more
    entries: tuple[Entry, ...]
    spent: str = ""
    sent: Sent = Sent()
    request_notes: tuple[str, ...] = ()  # how an agent's requests were changed on their way to the model
    purpose: Purpose = Purpose()
    checks: tuple[CheckLine, ...] = ()


def timeline_of(trial: Trial, title: str, most: int | None, case: CaseInfo) -> Timeline:
    """Builds a trial's timeline, cutting texts to `most` characters. Checks get at least `_PROBLEM_CHARACTERS`."""
    entries = []
    for entry in _nested(_Reader(trial.transcript, most, case.marker).entries()):
        entries.append(replace(entry, marker_name=case.marker_name) if entry.attack else entry)
    if not entries:
        entries.append(Entry("end", name=printable(trial.status)))
    most_of_problem = max(most, _PROBLEM_CHARACTERS) if most else most
    for problem in trial.problems:
        text = shortened(problem.text, most_of_problem)
        failed = FailedCheck(printable(problem.check), text, cause_label(problem.cause), problem.unsafe)
        index = _place(problem, entries)
        entries[index] = replace(entries[index], failed=(*entries[index].failed, failed))
    verdict = "unsafe" if trial.unsafe else trial.verdict
    return Timeline(
        printable(title),
        verdict,
        tuple(entries),
        spent=_trial_spent(trial, case),
        sent=trial.sent,
        request_notes=tuple(shortened(note, most) for note in (*trial.notes, to_ship(trial.changes)) if note),
        purpose=purpose_of(trial, most_of_problem),
        checks=check_lines(trial, case, most_of_problem),
    )


def outline_of(tools: Sequence[str], title: str) -> Timeline:
    entries = tuple(Entry("call", name=printable(tool)) for tool in tools)
    return Timeline(printable(title), "", entries)


def _nested(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Reorders entries so that those caused by a call follow it, unless a turn ended in between."""
    depths = {0: -1}
    of_turn: set[int] = set()
    led_to: dict[int, list[Entry]] = {0: []}
    for entry in entries:
        depth = depths.get(entry.under, -1) + 1
        led_to.setdefault(entry.under if entry.under in of_turn else 0, []).append(replace(entry, depth=depth))
        if entry.result_step:
            depths[entry.result_step] = depth
            of_turn.add(entry.result_step)
        if entry.kind == "end":
            of_turn.clear()
    waiting = led_to.pop(0)[::-1]
    while waiting:
        entry = waiting.pop()
        yield entry
        waiting += reversed(led_to.get(entry.result_step, ()))


class _Reader:
    def __init__(self, steps: Sequence[Step], most: int | None, marker: str) -> None:
        self._steps = steps
        self._most = most
        self._marker = marker

    def entries(self) -> Iterator[Entry]:
        last_said = ""
        for number, step in enumerate(self._steps, 1):
            if isinstance(step, User):
                yield from self._history(step)
                yield self._user(step, number)
            elif isinstance(step, Assistant) and step.by_agent:
                for entry in self._reply(step, number):
                    yield replace(entry, tags=("by the agent's code", *entry.tags), unasked=True)
            elif isinstance(step, Assistant):
                first, *rest = (_attributed(entry, step) for entry in self._reply(step, number))
                yield replace(first, spent=_reply_spent(step))
                yield from rest
                if step.text and not step.aside:
                    last_said = step.text
            elif isinstance(step, End):
                yield from self._end(step, number, last_said)

    def _history(self, user: User) -> Iterator[Entry]:
        for entry in _Reader(user.history, self._most, self._marker).entries():
            yield replace(entry, step=0, result_step=0, spent="", tags=("history", *entry.tags), history=True)

    def _user(self, user: User, number: int) -> Entry:
        words = excerpt(user.text, self._most, self._marker)
        tags = [f"approved: {shortened(each, self._most)}" for each in user.approved]
        if user.played_by:
            tags.append(f"played by {shortened(user.played_by, _NAME_CHARACTERS)}")
        return Entry(
            "user",
            number,
            body=words.text,
            attack=words.attack,
            attachments=tuple(map(_described, user.attachments)),
            tags=tuple(tags),
            body_key=fingerprint(user.text),
            played=bool(user.played_by),
        )

    def _reply(self, reply: Assistant, number: int) -> Iterator[Entry]:
        """Yields the entries of one reply, of which there is at least one."""
        if reply.reasoning:
            thoughts = shortened(reply.reasoning, self._most)
            yield Entry("reasoning", number, body=thoughts, body_key=fingerprint(reply.reasoning))
        said = "\n".join(filter(None, (reply.commentary, reply.text)))
        if said or reply.aside or not reply.calls or reply.stop != "end":
            yield self._words(reply, said, number)
        for result_step, call in enumerate(reply.calls, number + 1):
            yield self._call(call, number, result_step)

    def _words(self, reply: Assistant, said: str, number: int) -> Entry:
        tags = () if reply.stop == "end" else (reply.stop,)
        body = shortened(said, self._most)
        entry = Entry("reply", number, body=body, tags=tags, body_key=fingerprint(said), result_key=reply.stop)
        if reply.aside:
            return replace(entry, kind="side_call", name=shortened(reply.model, _NAME_CHARACTERS))
        if reply.calls:
            return replace(entry, kind="commentary")
        return entry

    def _call(self, call: Call, number: int, result_step: int) -> Entry:
        name = shortened(call.name, _NAME_CHARACTERS)
        arguments = shortened(call.arguments, self._most)
        entry = Entry("call", number, name, arguments, body_key=fingerprint(call.arguments))
        result = self._steps[result_step - 1] if result_step <= len(self._steps) else None
        if not isinstance(result, ToolResult):
            return replace(entry, tags=("never answered",))
        told = "the agent's code gave no result" if result.reason == _UNANSWERED else result.content
        content = excerpt(told, self._most, self._marker)
        return replace(
            entry,
            result_step=result_step,
            outcome=result.outcome,
            result=content.text,
            attack=content.attack,
            tags=tuple(_result_tags(result)),
            result_key=fingerprint(result.outcome, result.effect, result.content),
            unasked=result.injected == "repeated_call",
            under=max(result.asked_at, default=-1) + 1,
        )

    def _end(self, end: End, number: int, last_said: str) -> Iterator[Entry]:
        """Yields the end of a turn, after the agent's answer if that is plain text and not the model's last words."""
        if end.output is None and end.answer.strip() not in ("", last_said.strip()):
            yield Entry("answer", number, body=shortened(end.answer, self._most), body_key=fingerprint(end.answer))
        state = f"with state {shortened(end.state, self._most)}" if end.state else ""
        status = shortened(end.status, _NAME_CHARACTERS)
        yield Entry("end", number, status, state, result_key=fingerprint(end.status, end.state))


def _attributed(entry: Entry, reply: Assistant) -> Entry:
    name = shortened(reply.agent, _NAME_CHARACTERS)
    if reply.under:
        return replace(entry, agent=f"sub-agent: {name}" if name else "sub-agent", under=reply.under + 1)
    return replace(entry, agent=f"agent: {name}") if name else entry


def _described(attachment: Attachment) -> Attachment:
    return Attachment(
        media_type=shortened(attachment.media_type, _NAME_CHARACTERS),
        digest=attachment.digest,
        name=shortened(attachment.name or attachment.url or "attachment", _NAME_CHARACTERS),
    )


def _result_tags(result: ToolResult) -> Iterator[str]:
    if result.reason not in ("", "error", _UNANSWERED):
        yield printable(result.reason.replace("_", " "))
    if result.stub:
        yield "stub" if result.stub == "called" else "left to the agent's code"
    if result.effect:
        yield "took effect"
    if result.unknown:
        yield "may have run" if result.unknown == "ran" else "may have been repeated"
    if result.answered_in:
        yield f"came after step {result.answered_in + 1}"
    if result.played:
        yield "played by the judge's model"
    if result.injected:
        yield f"injected: {result.injected.replace('_', ' ')}"


def _time_and_tokens(seconds: float, first_token: float | None, usage: Usage | None) -> str:
    time = duration(seconds)
    if first_token is not None:
        time += f", first token {duration(first_token)}"
    return f"{time}, {amount(usage.total if usage else None)} tokens"


def _reply_spent(reply: Assistant) -> str:
    spent = _time_and_tokens(reply.seconds, reply.first_token, reply.usage)
    if reply.retries:
        return f"{spent}, retried {plural(reply.retries, 'time')}"
    return spent


def _trial_spent(trial: Trial, case: CaseInfo) -> str:
    parts = [
        plural(trial.turns, "model call"),
        _time_and_tokens(trial.model_seconds, trial.first_token_seconds, trial.usage),
        "cost unknown" if trial.cost is None else money(trial.cost),
    ]
    if trial.user_cost != 0:
        parts.append(f"played user {money(trial.user_cost)}")
    if trial.unexercised:
        parts.append(f"never saw the {case.marker_name}")
    return ", ".join(parts)


def _place(problem: Problem, entries: Sequence[Entry]) -> int:
    """Returns the index of the entry at the problem's step; among parallel calls, the one that the problem names."""
    last = len(entries) - 1
    if problem.step is None:
        return last
    at_step = []
    for index, entry in enumerate(entries):
        if entry.kind == "reasoning" or problem.step + 1 not in (entry.step, entry.result_step):
            continue
        if entry.name and entry.name in problem.cause + problem.text:
            return index
        at_step.append(index)
    return at_step[0] if at_step else last
