"""Asking for Anthropic's prompt cache, which the other vendors apply unasked."""

from collections.abc import Iterator

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Request
from evalmatrix.wire.common import without

_FIELD = "cache_control"
_MARK: JsonObject = {_FIELD: {"type": "ephemeral"}}


def caches(target: Target) -> bool:
    """We mark this target's requests for the cache. A `cache_control` in params is the user's own choice."""
    if target.protocol != "anthropic" or _FIELD in target.params:
        return False
    if target.prompt_cache is None:
        return target.official
    return target.prompt_cache


def _blocks(body: JsonObject) -> Iterator[Json]:
    contents = [body.get("tools"), body.get("system")]
    contents += [message.get("content") for message in body["messages"]]
    for content in contents:
        if isinstance(content, list):
            yield from content


def _is_marked(body: JsonObject) -> bool:
    return _FIELD in body or any(isinstance(block, dict) and _FIELD in block for block in _blocks(body))


def _without_marks(content: Json) -> Json:
    if not isinstance(content, list):
        return content
    return [without(block, _FIELD) if isinstance(block, dict) else block for block in content]


def unmarked(body: JsonObject) -> JsonObject:
    if not _is_marked(body):
        return body
    messages = [message | {"content": _without_marks(message.get("content"))} for message in body["messages"]]
    prefix = {key: _without_marks(body[key]) for key in ("tools", "system") if key in body}
    return without(body, _FIELD) | prefix | {"messages": messages}


def longest_mark(body: JsonObject) -> JsonObject:
    """An agent's mark for an hour, as a field of its own, if a block has one. Such a write costs more."""
    for block in _blocks(body):
        mark = block.get(_FIELD) if isinstance(block, dict) else None
        if isinstance(mark, dict) and mark.get("ttl") == "1h":
            return {_FIELD: mark}
    return {}


def _with_mark(content: Json) -> list[Json]:
    """Text or a list of blocks, as blocks whose last one is marked."""
    if isinstance(content, str):
        return [{"type": "text", "text": content, **_MARK}]
    return [*content[:-1], {**content[-1], **_MARK}]


def _may_go_on(request: Request) -> bool:
    """Writing costs more than plain input, so it pays only where a later call reads the conversation back."""
    if request.one_off:
        return False
    return bool(request.tools) or len(request.messages) > 1


def marked(body: JsonObject, request: Request, target: Target) -> JsonObject:
    """`body` with two marks: after the tools and prompt, which cases share, and after the conversation so far.

    An agent that places marks of its own is left alone, as a request may hold only four.
    """
    if _is_marked(body):
        return body
    body = dict(body)
    if request.system.strip() and body.get("system"):
        body["system"] = _with_mark(body["system"])
    elif body.get("tools"):
        body["tools"] = _with_mark(body["tools"])
    if not _may_go_on(request):
        return body
    if target.official and target.host.name == "anthropic":  # other hosts take marks on blocks only
        return body | _MARK
    *earlier, last = body["messages"]
    if last["role"] == "user" and last["content"]:
        body["messages"] = [*earlier, {**last, "content": _with_mark(last["content"])}]
    return body
