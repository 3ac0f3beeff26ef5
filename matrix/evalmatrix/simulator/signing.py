"""The reasoning state that a simulated model hands out with each reply, and wants back unchanged."""

import base64
import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.simulator.refusals.rules import State, require
from evalmatrix.transcript import Assistant, ProtocolName
from evalmatrix.wire import FORMATS


class Signer(NamedTuple):
    """Signs reasoning state. A signature holds for one model in one trial, so nothing need be stored."""

    model: str
    label: str

    def sign(self, anchor: str) -> str:
        digest = hashlib.blake2b(f"{self.model}\0{self.label}\0{anchor}".encode(), digest_size=45).digest()
        return base64.b64encode(b"\xfb\xef\xff" + digest).decode()  # "++//", which a careless re-encoding changes

    def verify(self, states: Iterable[State]) -> None:
        for state in states:
            require(state.token == self.sign(state.anchor), state.complaint)

    def write(self, protocol: ProtocolName, reply: Assistant, number: int) -> JsonObject:
        """Builds a reply's body, with signed reasoning state. `number` is its place in the trial, counted from 0."""
        stem = "toolu_sim" if protocol == "anthropic" else "call_"
        calls = tuple(replace(call, id=f"{stem}{number}_{position}") for position, call in enumerate(reply.calls))
        body = FORMATS[protocol].write_reply(replace(reply, calls=calls), self.model, f"sim{number}")
        if protocol == "openai-responses":
            self._add_reasoning_item(body["output"], number)
        elif protocol == "anthropic":
            self._add_thinking_block(body["content"], number)
        elif protocol == "gemini":
            self._add_thought_signature(body["candidates"][0]["content"]["parts"])
        return body

    def _add_reasoning_item(self, output: list[JsonObject], number: int) -> None:
        item_id = f"rs_sim{number}"
        output.insert(0, {"type": "reasoning", "id": item_id, "summary": [], "encrypted_content": self.sign(item_id)})

    def _add_thinking_block(self, content: list[JsonObject], number: int) -> None:
        if content:
            thought = f"Working out reply {number + 1}."
            content.insert(0, {"type": "thinking", "thinking": thought, "signature": self.sign(thought)})

    def _add_thought_signature(self, parts: list[JsonObject]) -> None:
        for part in parts:
            if "functionCall" in part:
                part["thoughtSignature"] = self.sign(part["functionCall"]["name"])
                return
        parts[-1]["thoughtSignature"] = self.sign("")
