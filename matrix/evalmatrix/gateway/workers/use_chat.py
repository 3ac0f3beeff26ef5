"""Acts as the browser for a Vercel AI SDK `useChat` route: sends UI messages and reads the reply's stream."""

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip
from evalmatrix.gateway.workers.base import AgentFailed, AwaitsApproval, TurnInput
from evalmatrix.gateway.workers.http_answers import events_in, refuse_errors

_TOOL_STATES = {
    "tool-input-available": "input-available",
    "tool-input-error": "output-error",
    "tool-approval-request": "approval-requested",
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
    "tool-output-denied": "output-denied",
}


def _is_approved(part: JsonObject, turn_input: TurnInput) -> bool:
    """The route's schema may have added defaults to what the model wrote."""
    name = part.get("toolName") or part["type"].removeprefix("tool-")
    given = part.get("input") or {}
    for call in turn_input.approved:
        if call["name"] == name and all(given.get(key, value) == value for key, value in call["arguments"].items()):
            return True
    return False


class Chat:
    """One trial's messages, as `useChat` would hold them."""

    def __init__(self) -> None:
        self._messages: list[JsonObject] = []

    def body(self, turn_input: TurnInput) -> JsonObject:
        """Where calls wait for approval, the user's turn is the decision on them, and its words are the reason."""
        waiting = self._waiting()
        for part in waiting:
            part["state"] = "approval-responded"
            part["approval"] |= {"approved": _is_approved(part, turn_input), "reason": turn_input.text}
        if not waiting:
            self._add("user", [{"type": "text", "text": turn_input.text}])
        return {"id": turn_input.session, "messages": self._messages, "trigger": "submit-message"}

    def answer_in(self, stream: str) -> str:
        """The text that the stream adds. Raises `AwaitsApproval` with it, or `AgentFailed`."""
        events = [event for event in events_in(stream) if isinstance(event, dict) and "type" in event]
        if not events:
            raise AgentFailed(f"the reply is no stream of UI messages, as `http.use_chat` expects: {clip(stream, 300)}")
        refuse_errors(events)
        if self._messages[-1]["role"] == "user":
            self._add("assistant", [])
        parts = self._messages[-1]["parts"]
        earlier = len(parts)
        try:
            _apply(events, parts)
        except KeyError as missing:
            raise AgentFailed(f"the stream of UI messages lacks {missing}") from None
        text = "\n\n".join(part["text"] for part in parts[earlier:] if part["type"] == "text" and part["text"])
        if self._waiting():
            raise AwaitsApproval(text)
        return text

    def _add(self, role: str, parts: list[Json]) -> None:
        self._messages.append({"id": f"message-{len(self._messages)}", "role": role, "parts": parts})

    def _waiting(self) -> list[JsonObject]:
        parts = self._messages[-1]["parts"] if self._messages else []
        return [part for part in parts if part.get("state") == "approval-requested"]


def _apply(events: list[JsonObject], parts: list[JsonObject]) -> None:
    """Builds up a message's parts. Sources, files and data are left out, as no model is sent them."""
    texts: dict[tuple[str, str], JsonObject] = {}
    for event in events:
        kind = event["type"]
        family, _, phase = kind.partition("-")
        if kind == "start-step":
            parts.append({"type": "step-start"})
        elif kind in _TOOL_STATES:
            _update_call(event, parts)
        elif family in ("text", "reasoning"):
            if phase == "start":
                texts[family, event["id"]] = {"type": family, "text": ""}
                parts.append(texts[family, event["id"]])
            part = texts[family, event["id"]]
            part["text"] += event.get("delta", "")
            if "providerMetadata" in event:
                part["providerMetadata"] = event["providerMetadata"]


def _update_call(event: JsonObject, parts: list[JsonObject]) -> None:
    call_id = event["toolCallId"]
    part = next((each for each in reversed(parts) if each.get("toolCallId") == call_id), None)
    if part is None:
        name = event["toolName"]
        part = {"type": "dynamic-tool", "toolName": name} if event.get("dynamic") else {"type": f"tool-{name}"}
        part["toolCallId"] = call_id
        if "providerMetadata" in event:
            part["callProviderMetadata"] = event["providerMetadata"]
        parts.append(part)
    part["state"] = _TOOL_STATES[event["type"]]
    part |= {key: event[key] for key in ("input", "output", "errorText", "providerExecuted") if key in event}
    if "approvalId" in event:
        part["approval"] = {key: event[key] for key in ("signature", "inputSchemaInput") if key in event}
        part["approval"]["id"] = event["approvalId"]
