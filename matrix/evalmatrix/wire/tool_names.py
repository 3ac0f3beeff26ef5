"""Tool names that a protocol would refuse for a dot or a colon, respelled on the way out and restored on the way in."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.transcript import Assistant, Message, ProtocolName, Request, ToolSpec
from evalmatrix.wire import FORMATS


def _needs_respelling(name: str) -> bool:
    return "." in name or ":" in name


def spellings(name: str) -> tuple[str, str]:
    """Returns the name to send, and a second choice in case another tool has taken it."""
    plain = name.replace(".", "_").replace(":", "_")
    return plain, f"{plain}_{fingerprint(name)[:4]}"


def sent_names(tools: Iterable[ToolSpec], protocol: ProtocolName) -> dict[str, str]:
    """For each tool that is not sent under its own name, the name that it is sent under."""
    if FORMATS[protocol].QUIRKS.dotted_names:
        return {}
    names = [tool.name for tool in tools]
    taken = set(names)
    sent = {}
    for name in filter(_needs_respelling, names):
        plain, distinct = spellings(name)
        sent[name] = distinct if plain in taken else plain
        taken.add(sent[name])
    return sent


def _with_names(reply: Assistant, names: Mapping[str, str]) -> Assistant:
    calls = tuple(replace(call, name=names.get(call.name, call.name)) for call in reply.calls)
    return replace(reply, calls=calls)


def respelled(request: Request, protocol: ProtocolName) -> Request:
    sent = sent_names(request.tools, protocol)
    if not sent:
        return request
    tools = tuple(replace(tool, name=sent.get(tool.name, tool.name)) for tool in request.tools)
    messages: list[Message] = []
    for message in request.messages:
        if isinstance(message, Assistant):
            message = _with_names(message, sent)
        messages.append(message)
    chosen = tuple(sent.get(name, name) for name in request.controls.tool_names)
    return replace(request, tools=tools, messages=messages, controls=replace(request.controls, tool_names=chosen))


def restored(reply: Assistant, tools: Sequence[ToolSpec]) -> Assistant:
    """The reply with its calls under the names of `tools`. Its `native` keeps the names that the model wrote."""
    if not reply.calls or reply.protocol is None:
        return reply
    sent = sent_names(tools, reply.protocol)
    if not sent:
        return reply
    return _with_names(reply, {spelled: name for name, spelled in sent.items()})
