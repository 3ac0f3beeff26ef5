"""Each request that a vendor refuses, made by one change to a request that the simulator takes."""

import asyncio
import base64
import json
from copy import deepcopy
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmatrix.server.endpoint import read_request
from evalmatrix.server.errors import HttpError
from evalmatrix.simulator.refusals import CHECKS
from evalmatrix.simulator.refusals.rules import Refused
from evalmatrix.simulator.server import Simulator
from evalmatrix.simulator.signing import Signer
from evalmatrix.suites.load.loading import load_cases
from evalmatrix.transcript import Assistant, Call, User
from evalmatrix.wire import FORMATS

ROOT = Path(__file__).parents[2]
SIGNER = Signer("careful", "sim-0-1")
responses, chat, messages, gemini = FORMATS
REPLY = Assistant("Looking.", (Call("read", {"id": "A"}), Call("read", {"id": "B"})))
WRITTEN = {protocol: SIGNER.write(protocol, REPLY, 0) for protocol in FORMATS}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"], "additionalProperties": False}
IDS = ("call_0_0", "call_0_1")
GONE = object()
OPEN = {"name": "answer", "strict": True, "schema": {"type": "object"}}
PDF_URL = "data:application/pdf;base64,AAAA"
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}

# The second request of a conversation, which sends the simulator's own first reply back.
SOUND = {
    responses: {
        "model": "careful",
        "store": False,
        "tools": [{"type": "function", "name": "read", "parameters": SCHEMA, "strict": True}],
        "input": [
            {"role": "user", "content": "Hello"},
            *WRITTEN[responses]["output"],
            *({"type": "function_call_output", "call_id": each, "output": "ok"} for each in IDS),
        ],
    },
    chat: {
        "model": "careful",
        "tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
        "messages": [
            {"role": "user", "content": "Hello"},
            WRITTEN[chat]["choices"][0]["message"],
            *({"role": "tool", "tool_call_id": each, "content": "ok"} for each in IDS),
        ],
    },
    messages: {
        "model": "careful",
        "max_tokens": 2000,
        "tools": [{"name": "read", "input_schema": SCHEMA, "strict": True}],
        "messages": [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": WRITTEN[messages]["content"]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": f"toolu_sim0_{n}", "content": "ok"} for n in (0, 1)],
            },
        ],
    },
    gemini: {
        "tools": [{"functionDeclarations": [{"name": "read", "parameters_json_schema": SCHEMA}]}],
        "contents": [
            {"role": "user", "parts": [{"text": "Hello"}]},
            WRITTEN[gemini]["candidates"][0]["content"],
            {
                "role": "user",
                "parts": [
                    {"functionResponse": {"id": each, "name": "read", "response": {"output": 1}}} for each in IDS
                ],
            },
        ],
    },
}
USER, MARK = {"role": "user", "content": "And?"}, {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}
SAYS = {"role": "user", "parts": [{"text": "And?"}]}
DECLARED, RESULT = "tools.0.functionDeclarations.0", "contents.2.parts.0.functionResponse"
FIELD, BUDGETED = "tools.0.parameters.properties.id", {"type": "enabled", "budget_tokens": 1024}

REJECTIONS = {
    responses: [
        ({"input.6": GONE}, "No tool output found"),
        ({"input.6.call_id": "other"}, "No tool call found"),
        ({"input.6.output": GONE}, "output: Field required"),
        ({"input.2.id": GONE}, "without its required following item"),
        ({"input.1": GONE}, "without its required 'reasoning' item"),
        ({"input.1.encrypted_content": GONE}, "not found"),
        ({"input.1.encrypted_content": "altered"}, "could not be verified"),
        ({"input.1.summary": GONE}, "summary: Field required"),
        ({"input.3.id": "x" * 65}, "too long"),
        ({"input.3.call_id": "x" * 65}, "too long"),
        ({"input.3.arguments": {}}, "Invalid type"),
        ({"input.3.async_": None}, "Unknown parameter"),
        ({"input.3.type": "tool_call"}, "Invalid value for 'input.3.type'"),
        ({"input.0.role": "tool"}, "Invalid value for 'input.0.role'"),
        ({"input.0.content": None}, "content: Field required"),
        ({"input.2.content.0.type": "input_text"}, "Invalid value for 'input.2.content.0.type'"),
        ({"input.0": "Hello"}, "expected an object"),
        ({"input": []}, "input: Field required"),
        ({"previous_response_id": "resp_1"}, "Previous response not found"),
        ({"reasoning": {"effort": "low"}, "temperature": 0}, "Unsupported parameter: 'temperature'"),
        ({"reasoning": {"effort": "low"}, "top_p": 1}, "Unsupported parameter: 'top_p'"),
        ({"reasoning": {"effort": "huge"}}, "Unsupported value"),
        ({"temperature": 3}, "Invalid 'temperature'"),
        ({"max_output_tokens": 15}, ">= 16"),
        ({"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}, "name: Field required"),
        ({"text": {"format": {"type": "json_schema", **OPEN}}}, "Invalid schema for response_format"),
        ({"input.0.content": [{"type": "input_image", "image_url": "AAAA"}]}, "data URL"),
        ({"input.0.content": [{"type": "input_file", "file_data": PDF_URL}]}, "filename: Field required"),
        ({"max_tokens": 100}, "Unknown parameter"),
        ({"tools": SOUND[chat]["tools"]}, "Unknown parameter: 'tools.0.function'"),
        ({"tools.0.type": "web_search"}, "only functions"),
        ({"tools.0.name": "a.b"}, "does not match pattern"),
        ({"tools.0.parameters.type": "array"}, "must be of type 'object'"),
        ({"tools.0.parameters.anyOf": []}, "not permitted at the top level"),
        ({"tools.0.parameters.additionalProperties": GONE}, "'additionalProperties' is required"),
        ({"tools.0.parameters.required": []}, "must include every key"),
        ({FIELD: {"type": "array"}}, "missing items"),
        (
            {FIELD: {"type": "array", "items": {"type": "string"}, "uniqueItems": True}},
            "'uniqueItems' is not permitted",
        ),
    ],
    chat: [
        ({"messages.3": GONE}, "must be followed by tool messages"),
        ({"messages.2": USER}, "must be followed by tool messages"),
        ({"messages.3.tool_call_id": "other"}, "must be a response to a preceeding message"),
        ({"messages.1.tool_calls.0.id": "x" * 41}, "too long"),
        ({"messages.1.tool_calls.0.function.arguments": {}}, "Invalid type"),
        ({"messages.1.tool_calls": []}, "tool_calls': empty array"),
        ({"messages.1": {"role": "assistant", "content": None}}, "got null"),
        ({"messages.0.role": "model"}, "Invalid value for 'messages.0.role'"),
        ({"messages": []}, "'messages': empty array"),
        ({"reasoning_effort": "low"}, "tools with reasoning_effort"),
        ({"reasoning_effort": "low", "tools": GONE, "max_tokens": 9}, "Unsupported parameter: 'max_tokens'"),
        ({"tools": []}, "'tools': empty array"),
        ({"tools": GONE, "tool_choice": "auto"}, "'tool_choice' is only allowed"),
        ({"tools": GONE, "parallel_tool_calls": False}, "'parallel_tool_calls' is only allowed"),
        ({"stream_options": {}}, "'stream_options' is only allowed"),
        ({"tools": SOUND[responses]["tools"]}, "function: Field required"),
        ({"tools.0.function.name": "a b"}, "does not match pattern"),
        ({"tools.0.function.parameters.type": "string"}, "must be of type 'object'"),
        ({"response_format": {"type": "json_schema", **OPEN}}, "json_schema: Field required"),
        ({"response_format": {"type": "json_schema", "json_schema": OPEN}}, "Invalid schema for response_format"),
        ({"messages.0.content": [{"type": "image_url", "image_url": {"url": PDF_URL}}]}, "data URL"),
        ({"messages.0.content": [{"type": "file", "file": {"file_data": PDF_URL}}]}, "filename: Field required"),
        ({"messages.2.content": [{"type": "image_url"}]}, "Invalid value for 'messages.2.content.0.type'"),
        ({"max_output_tokens": 99}, "Unknown parameter"),
    ],
    messages: [
        ({"temperature": 1}, "temperature: Extra inputs"),
        ({"messages.0.name": "x"}, "name: Extra inputs"),
        ({"messages.1.content.2.index": 0}, "index: Extra inputs"),
        ({"tools.0.parameters": {}}, "parameters: Extra inputs"),
        ({"max_tokens": GONE}, "max_tokens: Field required"),
        ({"output_config": {"format": {"type": "json_schema", "schema": OPEN["schema"]}}}, "set to false"),
        ({"output_config": {"format": OPEN}}, "name: Extra inputs"),
        ({"tools.0.input_schema.properties.id.minLength": 1}, "minLength are not supported"),
        ({"messages.0.content": [{"type": "image", "source": {**SOURCE, "media_type": "image/bmp"}}]}, "media_type"),
        ({"messages.0.content": [{"type": "document", "source": {**SOURCE, "data": PDF_URL}}]}, "invalid base64"),
        ({"max_tokens": 0}, "at least 1"),
        ({"messages": []}, "at least one message"),
        ({"messages.0.role": "tool"}, "'user' or 'assistant'"),
        ({"messages.0.content": ""}, "non-empty content"),
        ({"messages.1.content.1.text": " "}, "must be non-empty"),
        ({"messages.2": GONE}, "without `tool_result` blocks immediately after"),
        ({"messages.2.content.1": GONE}, "without `tool_result` blocks immediately after"),
        ({"messages.2.content.0": {"type": "text", "text": "x"}}, "without `tool_result` blocks immediately after"),
        ({"messages.2.content.0.tool_use_id": "other"}, "unexpected `tool_use_id`"),
        ({"messages.2.content.0.type": "tool_use"}, "type: Input should be"),
        ({"messages.2.content.0.content": "", "messages.2.content.0.is_error": True}, "cannot be empty"),
        ({"messages.1.content.3.id": "toolu_sim0_0"}, "ids must be unique"),
        ({"messages.1.content.2.id": "a.b"}, "id: String should match"),
        ({"messages.1.content.2.input": "{}"}, "Invalid type"),
        ({"messages.1.content.0.thinking": "Edited."}, "Invalid `signature`"),
        ({"messages.1.content.0.signature": Signer("careful", "sim-0-2").sign("Working out reply 1.")}, "`signature`"),
        ({"messages.1.content.0": {"type": "redacted_thinking", "data": "x"}}, "Invalid `data`"),
        ({"messages.1.content.0": GONE}, "Expected the `thinking` block"),
        ({"messages.1.content": WRITTEN[messages]["content"][:1]}, "cannot be `thinking`"),
        ({"messages.1.content": "Well,", "messages.2": GONE}, "prefill"),
        ({"system": [MARK] * 5}, "cache_control"),
        ({"thinking": {"type": "deep"}}, "thinking.type"),
        ({"thinking": BUDGETED, "max_tokens": 1024}, "below `max_tokens`"),
        ({"thinking": BUDGETED, "tool_choice": {"type": "any"}}, "forces tool use"),
        ({"tool_choice": {"type": "required"}}, "tool_choice.type"),
        ({"output_config": {"effort": "minimal"}}, "effort"),
        ({"tools": SOUND[messages]["tools"] * 2}, "names must be unique"),
        ({"tools.0.name": "a.b"}, "name: String should match"),
        ({"tools.0.input_schema.type": "array"}, "should be 'object'"),
        ({"tools.0.input_schema.oneOf": []}, "at the top level"),
        ({"tools": [{"name": f"t{n}", "input_schema": SCHEMA, "strict": True} for n in range(257)]}, "strict tools"),
        ({"tools.0.input_schema.properties": {"a": {"oneOf": []}}}, "oneOf are not supported"),
        ({"tools.0.input_schema.properties": {"a": {"minItems": 2}}}, "minItems"),
        ({"tools.0.input_schema.properties": {"a": {"format": "regex"}}}, "format"),
        ({"tools.0.input_schema.$defs": {"A": {"$ref": "#/$defs/A"}}, "tools.0.input_schema.$ref": "A"}, "Circular"),
    ],
    gemini: [
        ({"contents.2.parts.1": GONE}, "number of function response parts"),
        ({"contents.2": SAYS}, "number of function response parts"),
        ({"contents.2": {"role": "model", "parts": [{"text": "x"}]}}, "number of function response parts"),
        ({"contents.1": GONE}, "immediately after a function call turn"),
        ({"contents.0": GONE}, "function call turn comes after a user turn"),
        ({"contents.2": GONE}, "ending with a model turn"),
        ({"generationConfig": {"responseJsonSchema": SCHEMA}}, "mime type"),
        ({"generationConfig": {"responseSchema": SCHEMA, "responseMimeType": "application/json"}}, "Unknown name"),
        ({"contents.0.parts": [{"inlineData": {"mimeType": "application/pdf", "data": PDF_URL}}]}, "TYPE_BYTES"),
        ({"contents": []}, "contents is not specified"),
        ({"contents.0.parts": []}, "parts must not be empty"),
        ({"contents.0.role": "assistant"}, "valid role"),
        ({f"{RESULT}.name": ""}, "Name cannot be empty"),
        ({f"{RESULT}.name": "other"}, "does not match"),
        ({f"{RESULT}.id": "other"}, "does not match"),
        ({f"{RESULT}.response": "ok"}, "Invalid type"),
        ({"contents.1.parts.1.functionCall.args": "{}"}, "Invalid type"),
        ({"contents.1.parts.1.thoughtSignature": GONE}, "missing a thought_signature"),
        ({"contents.1.parts.1.thoughtSignature": "AAAA"}, "Corrupted"),
        ({"generationConfig": {"thinkingConfig": {"thinking_level": "LOW", "thinkingBudget": 9}}}, "only set one"),
        ({"generationConfig": {"thinkingConfig": {"thinkingLevel": "MAX"}}}, "thinking_level"),
        ({"generationConfig": {"max_tokens": 9}}, "Unknown name"),
        ({"messages": []}, "Unknown name"),
        ({"contents.0.parts.0.type": "text"}, "Unknown name"),
        ({f"{DECLARED}.name": "1st"}, "Invalid function name"),
        ({f"{DECLARED}.parameters": {}}, "must not be set with parameters"),
        ({DECLARED: {"name": "read", "parameters": SCHEMA}}, "additionalProperties"),
        ({DECLARED: {"name": "read", "parameters": {"properties": {"a": {"items": {"const": 1}}}}}}, "a.items.const"),
    ],
}


def changed(dialect, changes):
    body = deepcopy(SOUND[dialect])
    for path, value in changes.items():
        *steps, last = (int(key) if key.isdigit() else key for key in path.split("."))
        holder = body
        for key in steps:
            holder = holder[key]
        if value is GONE:
            del holder[last]
        else:
            holder[last] = value
    return body


def take(dialect, body):
    SIGNER.verify(CHECKS[dialect](body))
    steps = read_request(dialect, body).messages
    replies = list(accumulate(isinstance(step, Assistant) for step in steps))
    turns = [before for before, step in zip(replies, steps, strict=True) if isinstance(step, User)]
    return SimpleNamespace(replies=replies[-1], turns=turns, heard=steps)


@pytest.mark.parametrize("dialect", SOUND)
def test_its_own_reply_is_taken_back(dialect):
    history = take(dialect, SOUND[dialect])
    assert (history.replies, history.turns) == (1, [0])


@pytest.mark.parametrize(
    ("dialect", "changes", "message"), [(dialect, *row) for dialect, rows in REJECTIONS.items() for row in rows]
)
def test_refuses(dialect, changes, message):
    with pytest.raises(Refused) as refused:
        take(dialect, changed(dialect, changes))
    assert message in json.dumps(FORMATS[dialect].write_error(refused.value.status, str(refused.value)))
    assert refused.value.status == (404 if message == "not found" else 400)


@pytest.mark.parametrize(
    "signature",
    [
        base64.urlsafe_b64encode(base64.b64decode(SIGNER.sign("read"))).decode(),
        "skip_thought_signature_validator",
    ],
)
def test_gemini_takes_either_alphabet_and_the_documented_placeholder(signature):
    assert signature != SIGNER.sign("read")
    assert take(gemini, changed(gemini, {"contents.1.parts.1.thoughtSignature": signature})).replies == 1


def test_anthropic_takes_the_system_message_with_which_the_claude_agent_sdk_ends_a_request():
    reminder = {"role": "system", "content": "Be brief.", "output_config": {"effort": "high"}}
    take(messages, SOUND[messages] | {"messages": [*SOUND[messages]["messages"], reminder]})
    with pytest.raises(Refused, match="output_config"):
        take(messages, changed(messages, {"messages.0.output_config": {"effort": "high"}}))


def test_gemini_needs_no_signature_from_before_the_last_user_text():
    body = changed(gemini, {"contents.1.parts.1.thoughtSignature": GONE})
    body["contents"] += [{"role": "model", "parts": [{"text": "Done."}]}, SAYS]
    assert take(gemini, body).turns == [0, 2]


def paths(value, prefix=""):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield f"{prefix}{key}"
        yield from paths(item, f"{prefix}{key}.")


PLACES = [(dialect, path) for dialect, body in SOUND.items() for path in paths(body)]


@settings(max_examples=600)
@given(st.sampled_from(PLACES), st.sampled_from([GONE, None, True, 7, "", "x", [], [1], [{}], {}, {"type": []}]))
def test_any_damage_is_taken_or_refused_and_never_crashes(place, value):
    dialect, path = place
    try:
        assert take(dialect, changed(dialect, {path: value})).heard
    except HttpError as refused:
        assert str(refused)


GEMINI = "/v1/models/careful:generateContent"
KEY, VERSION = {"authorization": "Bearer sim-0-1"}, {"anthropic-version": "2026-10-21"}


@pytest.mark.parametrize(
    ("path", "headers", "body", "status", "message"),
    [
        ("/v1/responses", KEY, SOUND[responses], 200, "output"),
        ("/v1/responses", {"authorization": "Bearer x", "x-evalmatrix-trial": "sim-0-1"}, SOUND[responses], 200, "id"),
        ("/v1/messages", {"x-api-key": "sim-0-1"} | VERSION, SOUND[messages], 200, "content"),
        (GEMINI, {"x-goog-api-key": "sim-0-1"}, SOUND[gemini], 200, "candidates"),
        (GEMINI, {"x-goog-api-key": "sim-0-2"}, SOUND[gemini], 400, "Corrupted thought signature"),
        ("/v1/messages", KEY, SOUND[messages], 400, "anthropic-version"),
        ("/v1/responses", {}, SOUND[responses], 401, "use the API key that evalmatrix gave"),
        ("/v1/responses", {"authorization": "Bearer sim-99-1"}, SOUND[responses], 401, "invalid_api_key"),
        ("/v1/responses", KEY, changed(responses, {"model": "carefull"}), 400, "model_not_found"),
        ("/v1/chat/completions", KEY, changed(chat, {"model": "carefull"}), 404, "did you mean"),
        ("/v1/chat/completions", KEY, changed(chat, {"stream": True}), 200, "data: [DONE]"),
        ("/v1/models/careful:streamGenerateContent", KEY, SOUND[gemini], 200, '[{"candidates"'),
        ("/v1/chat/completions", KEY, [], 400, "not a JSON object"),
        ("/v1/embeddings", KEY, {}, 404, "does not serve"),
    ],
)
def test_over_http(path, headers, body, status, message):
    async def post():
        async with (
            Simulator(load_cases([ROOT / "suites/weather.yaml"], ROOT)) as simulator,
            aiohttp.ClientSession() as session,
            session.post(simulator.url + path, json=body, headers=headers) as response,
        ):
            return response.status, await response.text()

    found, text = asyncio.run(post())
    assert found == status and message in text, text
