"""From the spans of a trace to its conversations.

Each model call repeats some of the history: all of it, a window, or only the newest results. One trace can hold
several conversations, as when an agent has a guardrail or a sub-agent, and one conversation several traces.
"""

from collections import Counter
from collections.abc import Iterator

from evalmatrix.importing import cross_checks
from evalmatrix.importing.logs import Log, joined
from evalmatrix.importing.span_tree import ModelCall, SpanTree, ToolRun
from evalmatrix.importing.values import UnreadableCalls, UnreadableLog
from evalmatrix.transcript import Assistant, Call, Message, ToolResult, User

_MOST_OPEN = 32  # conversations of one session that a later model call may still continue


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
    """Returns what a request adds to a conversation, or None if it does not continue that one."""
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
    """Whether call ids link the request to this conversation. Only a tie-breaker, since tracers may log other ids."""
    results = dict(asked.unpaired)
    return any(call.id in results for call in conversation.waiting_calls())


def _has_grown_from(conversation: Log, asked: Log) -> bool:
    """Whether the request repeats the conversation in other words, or with calls that have no span."""
    users = conversation.users
    if not users or asked.users[: len(users)] != users or asked.system != conversation.system:
        return False
    if not conversation.replies:  # a call that failed, and is made again
        return True
    return len(asked.replies) >= len(conversation.replies) and asked.call_count >= conversation.call_count


def _with_results(messages: list[Message], runs: list[ToolRun]) -> list[Message]:
    """Fills in results that no later request holds, from the tools' own spans."""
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
    """Finds a call's result by its id, or else in the last tool run with the same arguments."""
    result = None
    for run in runs:
        if call.id and run.call.id == call.id and run.call.name == call.name:
            return run.result
        if _without_id(run.call) == _without_id(call):
            result = run.result
    return result


def _graft(log: Log, runs: list[ToolRun]) -> None:
    """Inserts the calls that only the tools' spans record, before the last answer."""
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


def _add_runs(logs: list[Log], runs: list[ToolRun], *, are_called: bool) -> None:
    """Completes a trace's conversations from its tools' spans. `are_called` says that some logged reply has a call."""
    if runs and not are_called:
        if len(logs) > 1:
            raise UnreadableCalls("its tools ran, but no reply holds a call, so it is not known which one made them")
        _graft(logs[0], runs)
    for log in logs:
        log.messages = _with_results(log.messages, runs)
    for name in _uncalled(runs, logs):
        logs[-1].dropped.append(f"a run of {name} that no logged reply called")
        for log in logs:
            log.shows_calls = False


class TracedSession:
    """Rebuilds the conversations of one session from its traces, which must be added in order."""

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
        """Adds a trace, and returns the oldest conversations once too many are open. Raises `UnreadableLog`."""
        calls = trace.model_calls()
        runs = trace.tool_runs()
        if any(call.answered.messages for call in calls):
            self._add_calls(trace, calls, runs)
        else:
            log = trace.outline()
            _add_runs([log], runs, are_called=bool(log.call_count))
            self._open.append(log)
        closed, self._open = self._open[:-_MOST_OPEN], self._open[-_MOST_OPEN:]
        return closed

    def _add_calls(self, trace: SpanTree, calls: list[ModelCall], runs: list[ToolRun]) -> None:
        placed = [cross_checks.PlacedCall(call, self._add_call(call)) for call in calls]
        logs = {id(log): log for _, log in placed}
        try:
            _add_runs(list(logs.values()), runs, are_called=any(call.call_count for call in calls))
            cross_checks.reconcile(trace, placed)
        except UnreadableLog:
            self._open = [log for log in self._open if id(log) not in logs]
            raise

    def close(self) -> list[Log]:
        return self._open
