"""From the spans of a trace to its conversations.

Each model call repeats some of the history: all of it, a window, or only the newest results. One trace can hold
several conversations, as when an agent has a guardrail or a sub-agent, and one conversation several traces.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalmatrix.importing import conventions, signs
from evalmatrix.importing.inputs import read_input
from evalmatrix.importing.logs import Log, joined
from evalmatrix.importing.outputs import read_output
from evalmatrix.importing.spans import Kind, Span
from evalmatrix.importing.values import UnreadableCalls, UnreadableLog, decoded, first
from evalmatrix.transcript import Assistant, Call, Message, ToolResult, User

_MOST_OPEN = 32  # conversations of one session that a later model call may still continue
_QUESTION_KEYS = ("question", "query", "message", "new_message", "user_message", "user_input", "text", "task")


class ModelCall(NamedTuple):
    span: Span
    asked: Log
    answered: Log

    @property
    def call_count(self) -> int:
        return self.asked.call_count + self.answered.call_count

    @property
    def hides_calls(self) -> bool:
        return self.asked.hides_calls or self.answered.hides_calls

    @property
    def detail(self) -> tuple[int, ...]:
        """To choose among the conventions that one span follows."""
        has_words = any(self.asked.users) or bool(self.asked.unpaired)
        size = len(self.asked.messages) + len(self.asked.unpaired)
        is_legible = not (self.asked.is_garbled or self.answered.is_garbled)
        return has_words, bool(self.answered.messages), self.call_count, is_legible, size

    @property
    def is_empty(self) -> bool:
        return not (self.asked.messages or self.asked.unpaired or self.answered.users)


class ToolRun(NamedTuple):
    call: Call
    result: ToolResult | None


def _read_question(written: object) -> Log | None:
    """An input that is no list of messages, as a function that runs the agent gets."""
    value = decoded(written)
    if isinstance(value, dict):
        value = first(value, *_QUESTION_KEYS) or list(filter(None, value.values()))
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list) and len(value) == 1:  # a function's one positional argument
        value = value[0]
    if isinstance(value, str) and value.strip():
        log = Log(messages=[User(value)], shows_calls=False, is_garbled=signs.is_garbled(value))
        log.hides_calls = log.is_garbled and signs.has_calls(value)
        return log
    return read_input(value)


def _readings(span: Span) -> tuple[list[ModelCall], list[UnreadableLog]]:
    """By each convention that the span follows."""
    readings: list[ModelCall] = []
    failures: list[UnreadableLog] = []
    for content in conventions.contents(span):
        try:
            asked = read_input(content.input) or _read_question(content.input) or Log()
            reading = ModelCall(span, asked, read_output(content.output))
        except UnreadableLog as error:
            failures.append(error)
            continue
        if not reading.is_empty:
            readings.append(reading)
    return readings, failures


def _read_span(span: Span) -> ModelCall | None:
    readings, failures = _readings(span)
    best = max(readings, key=lambda reading: reading.detail, default=None)
    for failure in failures:
        if best is None or (isinstance(failure, UnreadableCalls) and not best.call_count):
            raise failure
    if best is None:
        return None
    for reading in readings:
        if reading.hides_calls and not best.call_count:
            best.answered.hides_calls = True
        for log in (reading.asked, reading.answered):
            best.asked.system = best.asked.system or log.system
            best.asked.tools = best.asked.tools or log.tools
    best.asked.system = best.asked.system or conventions.system_of(span)
    best.asked.add_tools(conventions.tools_of(span))
    best.asked.place = span.place
    return best


def _system_in(span: Span) -> str:
    try:
        reading = _read_span(span)
    except UnreadableLog:
        return ""
    return reading.asked.system if reading else conventions.system_of(span)


class SpanTree:
    """The spans of one trace, as a tree."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans = sorted(spans, key=lambda span: span.start)
        self._by_id = {span.id: span for span in spans}
        self._kinds = {span.id: conventions.kind_of(span) for span in spans}

    def _of_kind(self, *kinds: Kind) -> Iterator[Span]:
        for span in self._spans:
            if self._kinds[span.id] in kinds:
                yield span

    def _above(self, span: Span) -> Iterator[Span]:
        seen = {span.id}
        while span.parent in self._by_id and span.parent not in seen:
            span = self._by_id[span.parent]
            seen.add(span.id)
            yield span

    def _around(self, span: Span) -> Iterator[Span]:
        """The spans above it that belong to the same agent. An agent below a tool is another."""
        for outer in self._above(span):
            if self._kinds[outer.id] == "tool":
                return
            yield outer

    def model_calls(self) -> list[ModelCall]:
        """In order. Where two libraries record one call, the one nearer to the wire counts."""
        by_span: dict[str, ModelCall] = {}
        for span in self._of_kind("model"):
            if call := _read_span(span):
                by_span[span.id] = call
        innermost = dict(by_span)
        for call in by_span.values():
            for outer in self._around(call.span):
                if outer.id in by_span:
                    innermost.pop(outer.id, None)
                    call.asked.tools = call.asked.tools or by_span[outer.id].asked.tools
                if not call.asked.system and not call.asked.replies:
                    call.asked.system = _system_in(outer)
        return sorted(innermost.values(), key=lambda call: (call.span.start, len(call.asked.messages)))

    def outline(self) -> Log:
        """For a trace whose model calls have no messages: the most that any other span shows."""
        logs = []
        for span in self._of_kind("model", ""):
            reading = _read_span(span)
            if reading and reading.answered.messages:
                logs.append(joined(reading.asked, reading.answered))
        if logs:
            log = max(logs, key=lambda each: (not each.is_garbled, len(each.messages)))
            log.shows_calls = bool(log.call_count)
            log.hides_calls |= not log.call_count and any(each.hides_calls for each in logs)
            return log
        if "model" in self._kinds.values():
            raise UnreadableLog("its spans hold no messages; turn on the tracer's capture of content")
        raise UnreadableLog("the trace has no model call; export its observations or runs too")

    def tool_runs(self) -> list[ToolRun]:
        runs = []
        for span in self._of_kind("tool"):
            if self._kinds.get(span.parent) == "tool":
                continue
            run = ToolRun(*conventions.tool_run(span))
            if not run.call.name.startswith("("):  # ADK's "(merged tools)" stands for calls that have spans too
                runs.append(run)
        return runs


def _without_id(call: Call) -> Call:
    return Call(call.name, call.arguments)


def _same_reply(one: Assistant, other: Assistant) -> bool:
    if not one.calls and not other.calls:
        return one.text.strip() == other.text.strip()
    return list(map(_without_id, one.calls)) == list(map(_without_id, other.calls))


def _since_last_reply(log: Log) -> list[Message]:
    since: list[Message] = []
    for message in log.messages:
        if isinstance(message, Assistant):
            since = []
        else:
            since.append(message)
    return since


def _news(conversation: Log, asked: Log) -> Log | None:
    """What a request adds to a conversation; None if it does not continue that one."""
    users = set(conversation.users)
    if not conversation.replies or (asked.users and asked.users[0] not in users):
        return None
    last_reply = conversation.replies[-1]
    if asked.replies and _same_reply(asked.replies[-1], last_reply):
        return Log(asked.system, asked.tools, _since_last_reply(asked), dropped=asked.dropped)
    if not (asked.unpaired and conversation.waiting_calls()):
        return None
    results = asked.unpaired[-len(last_reply.calls) :]  # the request holds no calls, or the tracer lost them
    return Log(asked.system, asked.tools, unpaired=results)


def _is_answered_by_id(conversation: Log, asked: Log) -> bool:
    """Ids only choose among conversations, since a tracer may log another id for a call than for its result."""
    results = dict(asked.unpaired)
    return any(call.id in results for call in conversation.waiting_calls())


def _has_grown_from(conversation: Log, asked: Log) -> bool:
    """The request repeats the conversation in other words, or with calls that have no span."""
    users = conversation.users
    if not users or asked.users[: len(users)] != users or asked.system != conversation.system:
        return False
    if not conversation.replies:  # a call that failed, and is made again
        return True
    return len(asked.replies) >= len(conversation.replies) and asked.call_count >= conversation.call_count


def _with_results(messages: list[Message], runs: list[ToolRun]) -> list[Message]:
    """A result that no later request holds may be in the tool's own span."""
    completed: list[Message] = []
    waiting: list[Call] = []
    for message in [*messages, User("")]:
        if isinstance(message, ToolResult):
            del waiting[:1]
        else:
            for call in waiting:
                result = _result_of(call, runs)
                if result is None:
                    break
                completed.append(result)
            waiting = list(message.calls) if isinstance(message, Assistant) else []
        completed.append(message)
    return completed[:-1]


def _result_of(call: Call, runs: list[ToolRun]) -> ToolResult | None:
    """By the call's id, or else from the last run with the same arguments."""
    result = None
    for run in runs:
        if call.id and run.call.id == call.id and run.call.name == call.name:
            return run.result
        if _without_id(run.call) == _without_id(call):
            result = run.result
    return result


def _graft(log: Log, runs: list[ToolRun]) -> None:
    """Put calls that only the tools' spans record ahead of the last answer."""
    if any(isinstance(run.call.arguments, str) for run in runs):
        raise UnreadableCalls("its tools' spans do not hold the arguments of their calls")
    made: list[Message] = []
    for run in runs:
        made.append(Assistant(calls=(run.call,)))
        if run.result:
            made.append(run.result)
    position = len(log.messages)
    if isinstance(log.messages[-1], Assistant):
        position -= 1
    log.messages[position:position] = made
    log.unpaired = []
    log.hides_calls = False


def _uncalled(runs: list[ToolRun], logs: list[Log]) -> Iterator[str]:
    names = Counter(run.call.name for run in runs)
    for log in logs:
        for reply in log.replies:
            names.subtract(call.name for call in reply.calls)
    return names.elements()


class TracedSession:
    """The conversations of traces that share a session, which are given in order."""

    def __init__(self) -> None:
        self._open: list[Log] = []

    def _add_call(self, call: ModelCall) -> Log:
        likeliest_last = sorted(self._open, key=lambda each: _is_answered_by_id(each, call.asked))
        for conversation in reversed(likeliest_last):
            if news := _news(conversation, call.asked):
                if news.system not in ("", conversation.system) and conversation.system:
                    conversation.dropped.append("a change of system prompt within a conversation (the first is kept)")
                conversation.add(news)
                conversation.add(call.answered)
                return conversation
        for conversation in reversed(self._open):
            if _has_grown_from(conversation, call.asked):
                conversation.forget_messages()
                conversation.add(joined(call.asked, call.answered))
                return conversation
        self._open.append(joined(call.asked, call.answered))
        return self._open[-1]

    def add(self, trace: SpanTree) -> list[Log]:
        """Gives the conversations that can no longer grow. Raises `UnreadableLog`."""
        calls = trace.model_calls()
        runs = trace.tool_runs()
        if not any(call.answered.messages for call in calls):
            logs = [trace.outline()]
            if runs and not logs[0].call_count:
                _graft(logs[0], runs)
            self._open += logs
        else:
            logs = self._add_calls(calls, runs)
        for log in logs:
            log.messages = _with_results(log.messages, runs)
        for name in _uncalled(runs, logs):
            logs[-1].leave_out_call(f"a run of {name} that no logged reply called")
        closed, self._open = self._open[:-_MOST_OPEN], self._open[-_MOST_OPEN:]
        return closed

    def _add_calls(self, calls: list[ModelCall], runs: list[ToolRun]) -> list[Log]:
        if runs and not any(call.call_count for call in calls):
            answered = [call for call in calls if call.answered.messages]
            last = joined(answered[-1].asked, answered[-1].answered)
            _graft(last, runs)
            self._open.append(last)
            return [last]
        touched = {id(log): log for log in map(self._add_call, calls)}
        return list(touched.values())

    def close(self) -> list[Log]:
        return self._open
