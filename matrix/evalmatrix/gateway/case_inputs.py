"""A case's history and attachments. Most agents take only text, so the gateway adds these to their requests."""

from collections.abc import Sequence

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.gateway.history import Delivery, History
from evalmatrix.transcript import Assistant, Message, Request, User


def holds_turn(message: Message, turn: User) -> bool:
    """Whether this is the user's message, perhaps inside a template of the agent's."""
    return isinstance(message, User) and turn.text.strip() in message.text


def index_of_turn(messages: Sequence[Message], turn: User) -> int | None:
    """The index of the first message that contains the user's turn."""
    for index, message in enumerate(messages):
        if holds_turn(message, turn):
            return index
    return None


def chat_messages(messages: Sequence[Message]) -> list[JsonObject]:
    """A history as a chat window shows it, for `$messages`."""
    said = []
    for message in messages:
        if isinstance(message, User):
            said.append({"role": "user", "content": message.text})
        elif isinstance(message, Assistant) and not message.calls:
            said.append({"role": "assistant", "content": message.text})
    return said


def hide_calls(messages: Sequence[Message], history: History) -> None:
    """Registers the tool calls of a case's history, to be restored when the agent sends that history as text."""
    after, hidden = "", list[Message]()
    for message in messages:
        if isinstance(message, Assistant) and not message.calls:
            history.add(Delivery(after, message, [*hidden, message], len(hidden)))
            after, hidden = "", []
        elif isinstance(message, User):
            if hidden:  # a call ended the turn
                history.add(Delivery(after, Assistant(), [*hidden], len(hidden)))
            after, hidden = message.text, []
        else:
            hidden.append(message)


class CaseInputs:
    """Adds one trial's history and attachments to requests, and tracks any that have not reached the model."""

    def __init__(self, *, gives_history: bool, gives_attachments: bool) -> None:
        """A flag is true if the agent is given that input directly, and so sends it to the model itself."""
        self._gives_history = gives_history
        self._gives_attachments = gives_attachments
        self._first: User | None = None
        self._with_attachments: list[User] = []
        self._keeps_users_words = False  # a request with tools has held the first turn as it was said
        self.missing = ""  # what the present turn has yet to get to the model

    def begin(self, user: User) -> None:
        self._first = self._first or user
        self.missing = ""
        if not self._gives_attachments:
            earlier = user.history if self._gives_history else ()
            turns = [each for each in (*earlier, user) if isinstance(each, User)]
            self._with_attachments += [each for each in turns if each.attachments]
            if user.attachments:
                self.missing = "attachments"
        if user.history and not self._gives_history:
            self.missing = self.missing or "history"

    def add_to(self, request: Request) -> Request:
        if self._with_attachments:
            messages = list(request.messages)
            self._attach(messages)
            request = replace(request, messages=messages)
        first = self._first
        if first is None or not first.history or self._gives_history:
            return request
        index = index_of_turn(request.messages, first)
        if index is None and not request.tools:  # a side call, on something else
            return request
        if index is None and self._keeps_users_words:  # a sub-agent's request, or a trimmed one
            return request
        if index is not None and request.tools:
            self._keeps_users_words = True
        if self.missing == "history":
            self.missing = ""
        return _with_inserted(request, index or 0, first.history)

    def _attach(self, messages: list[Message]) -> None:
        """Adds each turn's attachments to its message. Searches from the end, as two turns may be the same."""
        end = len(messages)
        for turn in reversed(self._with_attachments):
            for index in reversed(range(end)):
                message = messages[index]
                if isinstance(message, User) and holds_turn(message, turn):
                    attachments = (*message.attachments, *turn.attachments)
                    messages[index] = replace(message, attachments=attachments, native=None)
                    if turn is self._with_attachments[-1] and self.missing == "attachments":
                        self.missing = ""
                    end = index
                    break


def _with_inserted(request: Request, index: int, earlier: Sequence[Message]) -> Request:
    """Inserts `earlier` before the message at `index`. System messages in the conversation keep their places."""
    messages = request.messages
    original = request.original
    if original and original.instructions:
        # Such a place is twice the number of user messages before it, plus one if a reply came since.
        last_unmoved = 2 * _user_messages(messages[:index]) + 1
        moved = []
        for place, instruction in original.instructions:
            if place > last_unmoved:
                place += 2 * _user_messages(earlier)
            moved.append((place, instruction))
        original = replace(original, instructions=tuple(moved))
    return replace(request, messages=[*messages[:index], *earlier, *messages[index:]], original=original)


def _user_messages(messages: Sequence[Message]) -> int:
    return sum(isinstance(message, User) for message in messages)
