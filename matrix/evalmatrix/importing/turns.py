"""Splits a log into the turns that a case can play."""

import re
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from evalmatrix.importing.effects import is_rejection
from evalmatrix.importing.logs import Log
from evalmatrix.importing.values import UnreadableCalls, UnreadableLog
from evalmatrix.suites.drafting import LoggedCall, LoggedReply, LoggedTurn, calls_in
from evalmatrix.transcript import Assistant, Message, ToolResult, User

_TOOL_NAME = re.compile(r"[\w.:/-]{1,128}")
_QUESTION_MARK = re.compile("[?\uff1f\u061f]")


def _is_made_again(name: str, later: Sequence[Message]) -> bool:
    for message in later:
        if not isinstance(message, Assistant):
            continue
        for call in message.calls:
            if call.name == name and isinstance(call.arguments, dict):
                return True
    return False


def _calls(log: Log, position: int) -> Iterator[LoggedCall]:
    """Yields the calls of the reply at `position`, each with its result."""
    reply = log.messages[position]
    assert isinstance(reply, Assistant)
    results = []
    for message in log.messages[position + 1 : position + 1 + len(reply.calls)]:
        if not isinstance(message, ToolResult):
            break
        results.append(message)
    for index, call in enumerate(reply.calls):
        name = call.name.strip()
        if not _TOOL_NAME.fullmatch(name):
            raise UnreadableCalls("it calls a tool whose name is not made of letters, digits, _ and -")
        if isinstance(call.arguments, str):
            if not _is_made_again(call.name, log.messages[position + 1 :]):
                raise UnreadableCalls("the arguments of a call are not a JSON object, as when a logger cuts them off")
            log.dropped.append("a call whose arguments are not a JSON object, and which was made again")
        elif index < len(results) and is_rejection(call, results[index]):
            yield LoggedCall(name, call.arguments, replace(results[index], outcome="failed"))
        elif index < len(results):
            yield LoggedCall(name, call.arguments, results[index])
        else:
            log.dropped.append('the result of a call, which the log lacks (it answers {"ok": true})')
            yield LoggedCall(name, call.arguments, ToolResult({"ok": True}))


def _add_user(turns: list[LoggedTurn], text: str) -> None:
    """Adds a user message, merging consecutive ones into one turn."""
    if not text.strip():
        return
    if turns and not turns[-1].replies:
        turns[-1].user += f"\n\n{text}"
    else:
        turns.append(LoggedTurn(text))


def _add_reply(turn: LoggedTurn, reply: LoggedReply) -> None:
    """Adds a reply. If the previous one has no calls, and so would end the turn, the two are merged."""
    if turn.replies and not turn.replies[-1].calls:
        earlier = turn.replies.pop()
        reply.text = "\n\n".join(filter(None, (earlier.text, reply.text)))
    turn.replies.append(reply)


def _answered_turns(log: Log) -> list[LoggedTurn]:
    turns: list[LoggedTurn] = []
    for position, message in enumerate(log.messages):
        if isinstance(message, User):
            _add_user(turns, message.text)
        elif isinstance(message, Assistant) and not turns:
            log.dropped.append("a reply before the first user turn")
            for _ in message.calls:
                log.leave_out_call("a call before the first user turn")
        elif isinstance(message, Assistant):
            calls = list(_calls(log, position))
            if calls or not message.calls:
                _add_reply(turns[-1], LoggedReply(message.text, calls))
    if turns and not turns[-1].replies:
        log.dropped.append("a user turn that got no reply")
        turns.pop()
    return turns


def turns_of(log: Log) -> list[LoggedTurn]:
    """Splits a log into turns, and adds what it leaves out to `log.dropped`. Raises `UnreadableLog`."""
    if log.is_garbled:
        raise UnreadableLog("its messages are not JSON, as when a logger cuts them off or prints Python objects")
    if log.hides_calls:
        raise UnreadableCalls("it has tool calls in an unknown form")
    turns = _answered_turns(log)
    if log.unpaired and not calls_in(turns):
        raise UnreadableCalls("it has results of tools, but not the calls that they answer")
    if not turns:
        raise UnreadableLog("it has no reply to a user")
    log.dropped += ["a tool result that answers no call"] * len(log.unpaired)
    if turns[-1].replies[-1].calls:
        log.dropped.append("a final answer, since the log ends on a tool call (which then ends the turn)")
    for turn in turns:
        last_calls = turn.replies[-1].calls
        if last_calls:
            last_calls[-1].ends_turn = True
    return turns


def _start_of(number: int, turns: Sequence[LoggedTurn]) -> int:
    """Returns the turn at which a case of turn `number` begins, so that its history ends on a text reply."""
    while number:
        closing = turns[number - 1].replies[-1]
        if closing.text.strip() and not closing.calls:
            break
        number -= 1
    return number


def last_turn(turns: Sequence[LoggedTurn]) -> range:
    return range(_start_of(len(turns) - 1, turns), len(turns))


def _turns_that_matter(turns: Sequence[LoggedTurn], is_write: Callable[[str], bool]) -> list[int]:
    calls = [calls_in([turn]) for turn in turns]
    writes = [any(is_write(call.name) and not call.result.is_error for call in made) for made in calls]
    last_with_calls = max((number for number, made in enumerate(calls) if made), default=-1)
    numbers = []
    closing_answer = []
    for number, turn in enumerate(turns):
        is_last = number == len(turns) - 1
        asks_back = not is_last and bool(_QUESTION_MARK.search(turn.replies[-1].text))
        prepares_write = not is_last and writes[number + 1]
        if writes[number] or number == last_with_calls or (calls[number] and not (asks_back or prepares_write)):
            numbers.append(number)
        elif number > last_with_calls and _QUESTION_MARK.search(turn.user) and not asks_back:
            closing_answer = [number]
    questions = [number for number, turn in enumerate(turns) if _QUESTION_MARK.search(turn.user)]
    longest = max(questions or range(len(turns)), key=lambda number: len(turns[number].replies[-1].text))
    return numbers + closing_answer or [longest]


def stretches_that_matter(turns: Sequence[LoggedTurn], is_write: Callable[[str], bool]) -> list[range]:
    """Returns the turns of each case.

    A case is made of each turn that writes or reports a look-up, of the last turn with calls, and of the last later
    turn that answers a question. If there is none, the turn with the longest answer is used, preferring a question.
    Left out are greetings and farewells, and other turns that ask back or prepare a write, since models differ on
    those.
    """
    by_start = {_start_of(number, turns): number for number in _turns_that_matter(turns, is_write)}
    return [range(start, last + 1) for start, last in by_start.items()]
