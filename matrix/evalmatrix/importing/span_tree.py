"""What the spans of one trace record: its model calls, its tool runs, and the turn as the application saw it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from evalmatrix.importing import call_detection, conventions
from evalmatrix.importing.logs import Log, joined
from evalmatrix.importing.requests import read_input
from evalmatrix.importing.responses import read_output
from evalmatrix.importing.spans import Kind, Span
from evalmatrix.importing.values import UnreadableCalls, UnreadableLog, decoded, first
from evalmatrix.transcript import Assistant, Call, ToolResult, User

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
        """Scores how much a reading holds, to choose among the conventions that one span follows."""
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


def _read_question(written: object, *, any_key: bool) -> Log | None:
    """Reads the user's question from an input that is not a list of messages, as a function that runs the agent gets.

    With `any_key`, the only value of a mapping is taken for the question, whatever its key.
    """
    value = decoded(written)
    if isinstance(value, dict):
        values = list(filter(None, value.values())) if any_key else []
        value = first(value, *_QUESTION_KEYS) or values
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list) and len(value) == 1:  # a function's one positional argument
        value = value[0]
    if isinstance(value, str) and value.strip():
        log = Log(messages=[User(value)], shows_calls=False, is_garbled=call_detection.is_garbled(value))
        log.hides_calls = log.is_garbled and call_detection.has_calls(value)
        return log
    return read_input(value)


def _readings(span: Span, *, any_key: bool) -> tuple[list[ModelCall], list[UnreadableLog]]:
    """Reads a span by each convention that it follows."""
    readings: list[ModelCall] = []
    failures: list[UnreadableLog] = []
    for content in conventions.contents(span):
        try:
            asked = read_input(content.input) or _read_question(content.input, any_key=any_key) or Log()
            reading = ModelCall(span, asked, read_output(content.output))
        except UnreadableLog as error:
            failures.append(error)
            continue
        if not reading.is_empty:
            readings.append(reading)
    return readings, failures


def _read_span(span: Span, *, any_key: bool = False) -> ModelCall | None:
    readings, failures = _readings(span, any_key=any_key)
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


def _question_in(span: Span) -> str:
    """The user's last words in a span's input."""
    with suppress(UnreadableLog):
        reading = _read_span(span)
        if reading and reading.asked.users and not reading.asked.is_garbled:
            return reading.asked.users[-1]
    return ""


def answer_in(span: Span) -> str:
    """Returns the reply text that ends a span's output. Structured data, which any function may return, is ignored."""
    for content in conventions.contents(span):
        with suppress(UnreadableLog):
            output = read_output(content.output)
            match output.messages:
                case [*_, Assistant(text=text, calls=())] if isinstance(decoded(text), str) and not output.is_garbled:
                    return text
    return ""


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
        """Yields the enclosing spans of the same agent. An agent below a tool span is a different agent."""
        for outer in self._above(span):
            if self._kinds[outer.id] == "tool":
                return
            yield outer

    def model_calls(self) -> list[ModelCall]:
        """Returns the model calls in order. If two libraries record one call, the one nearer to the wire is used."""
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
        """Returns the fullest conversation in any span but a tool's, for a trace whose model calls have no replies.

        Raises `UnreadableLog` if there is none.
        """
        models = list(self._of_kind("model"))
        logs = []
        for span in self._of_kind("model", ""):
            reading = _read_span(span, any_key=len(models) == 1 or not self._kinds[span.id])
            if reading and reading.answered.messages:
                logs.append(joined(reading.asked, reading.answered))
        if logs:
            log = max(logs, key=lambda each: (not each.is_garbled, len(each.messages)))
            log.shows_calls = bool(log.call_count)
            log.hides_calls |= not log.call_count and any(each.hides_calls for each in logs)
            return log
        if not models:
            raise UnreadableLog("no span of it is marked as a model call; export the trace's observations or runs too")
        if any(any(conventions.contents(span)) for span in models):
            raise UnreadableLog("no model call of it holds both a request and a reply in a known form")
        raise UnreadableLog("no messages were found in its spans; check that the tracer captures content")

    def is_in_a_tool(self, span: Span) -> bool:
        return any(self._kinds[outer.id] == "tool" for outer in self._above(span))

    def model_spans_beside(self, calls: Sequence[ModelCall]) -> list[Span]:
        """Returns the other model spans, in order. A span around or inside one of `calls` is the same call."""
        known = {call.span.id for call in calls}
        models = list(self._of_kind("model"))
        wrappers = {outer.id for span in models for outer in self._around(span)}
        others = []
        for span in models:
            if span.id not in wrappers and known.isdisjoint(each.id for each in (span, *self._around(span))):
                others.append(span)
        return others

    def answer_around(self, span: Span) -> str:
        """The answer that the nearest enclosing span has; empty if none has one."""
        return next(filter(None, map(answer_in, self._around(span))), "")

    def question_and_answer(self) -> tuple[str, str]:
        """Returns the question and answer from an outermost span; empty if none has both."""
        for span in self._of_kind("", "model"):
            if span.parent not in self._by_id and (question := _question_in(span)) and (answer := answer_in(span)):
                return question, answer
        return "", ""

    def tool_runs(self) -> list[ToolRun]:
        runs = []
        for span in self._of_kind("tool"):
            if self._kinds.get(span.parent) == "tool":
                continue
            run = ToolRun(*conventions.tool_run(span))
            if not run.call.name.startswith("("):  # ADK's "(merged tools)" stands for calls that have spans too
                runs.append(run)
        return runs
