"""Prompt caching: where to put cache marks, and how to warm the cache.

Anthropic caches only up to a mark. OpenAI, from GPT-5.6 on, places one mark itself, and takes others where a prefix
that conversations share ends. Google caches without being asked.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from evalmatrix.base.jsonvalue import Json, JsonObject, encode
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Request
from evalmatrix.wire.common import without

_FIELD = "cache_control"
_MARK: JsonObject = {_FIELD: {"type": "ephemeral"}}
_BREAKPOINT: JsonObject = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_ONLY_BREAKPOINTS: JsonObject = {"prompt_cache_options": {"mode": "explicit"}}
_OPENAIS_LEAST_BYTES = 3000  # it caches no fewer than 1,024 tokens

FIELDS = (*_MARK, *_BREAKPOINT, *_ONLY_BREAKPOINTS)

_LEAST_BYTES = 2048  # no model caches fewer than 512 tokens


def caches(target: Target) -> bool:
    """Whether we add cache marks to this target's requests. A cache setting in params turns that off."""
    if target.protocol == "gemini" or not target.params.keys().isdisjoint(FIELDS):
        return False
    if target.prompt_cache is None:
        return target.official
    return target.prompt_cache


def _history_key(body: JsonObject) -> str:
    return "input" if "input" in body else "messages"


def _blocks(body: JsonObject) -> Iterator[Json]:
    contents = [body.get("tools"), body.get("system")]
    contents += [message.get("content") for message in body[_history_key(body)]]
    for content in contents:
        if isinstance(content, list):
            yield from content


def _is_marked(body: JsonObject) -> bool:
    holders = (body, *_blocks(body))
    return any(isinstance(holder, dict) and not holder.keys().isdisjoint(FIELDS) for holder in holders)


def _without_marks(holder: JsonObject, *keys: str) -> JsonObject:
    """A copy with no marks on the blocks under these keys."""
    holder = dict(holder)
    for key in keys:
        if isinstance(holder.get(key), list):
            holder[key] = [without(block, *FIELDS) if isinstance(block, dict) else block for block in holder[key]]
    return holder


def unmarked(body: JsonObject) -> JsonObject:
    if not _is_marked(body):
        return body
    history = _history_key(body)
    messages = [_without_marks(message, "content") for message in body[history]]
    return _without_marks(without(body, *FIELDS), "tools", "system") | {history: messages}


def longest_mark(body: JsonObject) -> JsonObject:
    """Returns an agent's one-hour cache mark as a top-level field, if any block has one. Such a write costs more."""
    for block in _blocks(body):
        mark = block.get(_FIELD) if isinstance(block, dict) else None
        if isinstance(mark, dict) and mark.get("ttl") == "1h":
            return {_FIELD: mark}
    return {}


def _with_mark(content: Json) -> list[Json]:
    """Returns text or a list of blocks as a list of blocks, with a cache mark on the last."""
    if isinstance(content, str):
        return [{"type": "text", "text": content, **_MARK}]
    return [*content[:-1], {**content[-1], **_MARK}]


def _may_go_on(request: Request) -> bool:
    """Whether a later call may continue this conversation. A cache write costs extra, and pays off only then."""
    if request.one_off:
        return False
    return bool(request.tools) or len(request.messages) > 1


def marked(body: JsonObject, request: Request, target: Target) -> JsonObject:
    """Adds cache marks, unless the agent placed its own: a request may hold only four."""
    if _is_marked(body):
        return body
    if target.protocol == "anthropic":
        return _marked_for_anthropic(body, request, target)
    return _marked_for_openai(body, request)


def _marked_for_openai(body: JsonObject, request: Request) -> JsonObject:
    """Marks the end of the tools and system prompt, if the prompt is plain text and they are long enough to cache.

    A one-off request also turns off OpenAI's own mark, to avoid paying for a cache write of the conversation.
    """
    history = _history_key(body)
    prompt = body[history][0] if body[history] else {}
    if prompt.get("role") not in ("system", "developer") or not isinstance(prompt.get("content"), str):
        return body
    if len(encode([prompt, body.get("tools")])) < _OPENAIS_LEAST_BYTES:
        return body
    part = {"type": "input_text" if history == "input" else "text", "text": prompt["content"], **_BREAKPOINT}
    body = body | {history: [prompt | {"content": [part]}, *body[history][1:]]}
    return body | _ONLY_BREAKPOINTS if request.one_off else body


def _marked_for_anthropic(body: JsonObject, request: Request, target: Target) -> JsonObject:
    """Marks the end of the tools and prompt, which cases share, and the end of a conversation that may continue."""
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


class CacheWarmer:
    """Sends one target's first request with each prompt alone, unless the prompt is too short to cache.

    A cache entry is readable only once its reply has begun, so every request sent beside the first would pay for
    writing it again.
    """

    def __init__(self) -> None:
        self._written: dict[int, asyncio.Event] = {}

    @asynccontextmanager
    async def of(self, request: Request) -> AsyncIterator[None]:
        """Wraps a call, and first waits for any call that is writing the same prompt to the cache."""
        prefix = hash((request.system, *((tool.name, tool.description) for tool in request.tools)))
        if prefix in self._written:
            await self._written[prefix].wait()
            yield
            return
        written = self._written[prefix] = asyncio.Event()
        if len(encode([request.system, request.tools])) < _LEAST_BYTES:
            written.set()
        try:
            yield
        finally:
            written.set()
