"""Server-side conversation state, which a caller can refer to by id."""

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import clip
from evalmatrix.server.errors import HttpError, unreadable
from evalmatrix.wire.common import Unreadable, get, objects, without
from evalmatrix.wire.openai_responses import input_items

_FIXED_FOR_A_THREAD = ("system", "tools")


class ResponseMemory:
    """OpenAI's `previous_response_id` and item references."""

    def __init__(self) -> None:
        self._conversations: dict[str, list[JsonObject]] = {}  # by the id of the response that each ends with
        self._items: dict[str, JsonObject] = {}
        self._latest: list[JsonObject] = []

    def whole(self, body: JsonObject) -> JsonObject:
        """Expands the ids that `body` refers to. Raises `HttpError`."""
        try:
            return {**without(body, "previous_response_id"), "input": self._whole_input(body)}
        except Unreadable as error:
            raise unreadable(error) from None

    def _whole_input(self, body: JsonObject) -> list[JsonObject]:
        previous = get(body, "previous_response_id", str)
        if previous and previous not in self._conversations:
            unknown = f"Previous response with id '{clip(previous, 80)}' not found."
            raise HttpError(400, unknown, "previous_response_not_found", param="previous_response_id")
        return [*self._conversations.get(previous, ()), *map(self._resolved, input_items(body))]

    def _resolved(self, item: JsonObject) -> JsonObject:
        if item.get("type") != "item_reference" and item.keys() != {"id"}:
            return item
        item_id = get(item, "id", str)
        if item_id not in self._items:
            raise HttpError(404, f"Item with id '{clip(item_id, 80)}' not found.")
        return self._items[item_id]

    def keep(self, whole: JsonObject, response: JsonObject) -> None:
        conversation = [*whole["input"], *response["output"]]
        # A caller that sends the whole history each time would otherwise leave a copy of it each time.
        for index, (item, earlier) in enumerate(zip(conversation, self._latest, strict=False)):
            if item == earlier:
                conversation[index] = earlier
        self._conversations[response["id"]] = self._latest = conversation
        for item in response["output"]:
            if isinstance(item.get("id"), str):
                self._items[item["id"]] = item


class ThreadMemory:
    """Anthropic's `thread`, which its SDK's tool runner uses unless it is told not to."""

    def __init__(self) -> None:
        self._threads: dict[str, JsonObject] = {}  # by the id of the reply that each ends with

    def whole(self, body: JsonObject) -> JsonObject:
        """`body` as it would be without a thread. Raises `HttpError`."""
        try:
            previous = get(get(body, "thread", dict), "previous_message_id", str)
            messages = objects(body, "messages")
        except Unreadable as error:
            raise unreadable(error) from None
        if not previous:
            return without(body, "thread")
        if previous not in self._threads:
            raise HttpError(404, f"No thread ends with the message '{clip(previous, 80)}'.")
        held = self._threads[previous]
        return {**without(body, "thread"), **held, "messages": [*held["messages"], *messages]}

    def keep(self, whole: JsonObject, response: JsonObject) -> None:
        held = {name: whole[name] for name in _FIXED_FOR_A_THREAD if name in whole}
        reply = {"role": "assistant", "content": response["content"]}
        held["messages"] = [*map(_without_cache_marks, whole["messages"]), reply]
        self._threads[response["id"]] = held


def _without_cache_marks(message: JsonObject) -> JsonObject:
    """Removes cache marks, which were set for an earlier request. One request may hold only four."""
    blocks = message.get("content")
    if not isinstance(blocks, list) or not any("cache_control" in block for block in blocks):
        return message
    return {**message, "content": [without(block, "cache_control") for block in blocks]}
