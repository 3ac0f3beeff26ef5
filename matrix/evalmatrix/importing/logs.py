"""A logged conversation, or part of one, as vendor-neutral messages."""

import msgspec

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.importing.values import decoded
from evalmatrix.suites.load import tool_definitions
from evalmatrix.transcript import Assistant, Call, Message, ToolResult, User


class Log(msgspec.Struct):
    """A conversation, or part of one."""

    system: str = ""
    tools: dict[str, JsonObject] = {}
    messages: list[Message] = []  # a call is followed by its result, if the log has one
    unpaired: list[tuple[str, ToolResult]] = []  # results whose call is not in this stretch, each with the call's id
    kind: str = ""  # the class, for an exported trial
    shows_calls: bool = True  # false if a call may have been made that `messages` does not hold
    hides_calls: bool = False  # there were signs of calls that no reader found
    is_garbled: bool = False  # a message is truncated or printed data, not JSON
    dropped: list[str] = []  # what a case cannot hold
    place: str = ""  # file:line

    @property
    def users(self) -> list[str]:
        return [message.text for message in self.messages if isinstance(message, User)]

    @property
    def replies(self) -> list[Assistant]:
        return [message for message in self.messages if isinstance(message, Assistant)]

    @property
    def call_count(self) -> int:
        return sum(len(reply.calls) for reply in self.replies)

    def add_tools(self, written: Json) -> None:
        written = decoded(written)
        if isinstance(written, list):
            for each in written:
                self.add_tools(each)
        elif written:
            try:
                self.tools = self.tools | tool_definitions.from_json(written) | self.tools
            except ValueError:
                self.dropped.append("a vendor's built-in tool")

    def leave_out_call(self, what: str) -> None:
        self.dropped.append(what)
        self.shows_calls = False

    def forget_messages(self) -> None:
        """Clears the messages, before they are replaced by a fuller record of the same conversation."""
        self.messages = []
        self.hides_calls = False
        self.is_garbled = False

    def waiting_calls(self) -> tuple[Call, ...]:
        """Returns the calls of the last reply that have no result yet."""
        for answered, message in enumerate(reversed(self.messages)):
            if isinstance(message, Assistant):
                return message.calls[answered:]
            if isinstance(message, User):
                break
        return ()

    def add_results(self, results: list[tuple[str, ToolResult]]) -> None:
        """Pairs results with the last reply's waiting calls, by id or else in order. The rest go to `unpaired`."""
        results = list(results)
        for call in self.waiting_calls()[: len(results)]:
            ids = [call_id for call_id, _ in results]
            position = ids.index(call.id) if call.id in ids else 0
            self.messages.append(results.pop(position)[1])
        self.unpaired += results

    def add(self, later: "Log") -> None:
        """Appends the next part of the conversation."""
        self.add_results(later.unpaired)
        self.messages += later.messages
        self.system = self.system or later.system
        self.tools = self.tools | later.tools | self.tools
        self.dropped += later.dropped
        self.shows_calls &= later.shows_calls
        self.hides_calls |= later.hides_calls
        self.is_garbled |= later.is_garbled


def joined(asked: Log, answered: Log) -> Log:
    """Joins a request and its response. An agent's output is often its whole state, which repeats the input."""
    if answered.users and answered.users[:1] == asked.users[:1]:
        asked.forget_messages()
    asked.add(answered)
    return asked
