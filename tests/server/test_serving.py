"""The server, with the vendors' SDKs and their stream helpers as its callers."""

import asyncio
import gzip

import aiohttp
import anthropic
import openai
import pytest
from google import genai

from evalmatrix.errors import CapReached, Rejected, Transient
from evalmatrix.server import serving
from evalmatrix.server.endpoint import Hangup, HttpError, ModelEndpoint
from evalmatrix.server.serving import Server
from evalmatrix.transcript import Assistant, Call, ToolResult, Usage, User
from providers import loopback

REPLY = Assistant("Größe\n\n😀", (Call("read", {"id": "A"}), Call("list", {})), usage=Usage(10, 60, 30, 5, 15))
CALLS = [("read", {"id": "A"}), ("list", {})]
HELLO = [{"role": "user", "content": "Hello"}]
BODIES = {
    "/v1/responses": {"model": "m", "input": "Hello"},
    "/v1/chat/completions": {"model": "m", "messages": HELLO},
    "/v1/messages": {"model": "m", "messages": HELLO},
    "/v1beta/models/m:generateContent": {"contents": [{"parts": [{"text": "Hello"}]}]},
}
RESPONSES, CHAT, MESSAGES, GEMINI = BODIES
HISTORIES = ("input", "messages", "contents")
KEY = {"authorization": "Bearer k"}


class Played(ModelEndpoint):
    """Its own model: gives or raises each outcome in turn, and repeats the last."""

    def __init__(self, *outcomes):
        super().__init__(self)
        self.outcomes, self.asked, self.refusals = list(outcomes), [], []

    async def ask(self, request):
        self.asked.append(request)
        outcome = self.outcomes.pop(0) if len(self.outcomes) > 1 else self.outcomes[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def refused(self, error):
        self.refusals.append(error.status)


def serve(endpoint, client):
    async def serving_it():
        async with Server({"k": endpoint}.get) as server:
            return await client(server.url)

    return asyncio.run(serving_it())


def post(endpoint, path, headers=KEY, method="POST", **content):
    async def client(url):
        async with aiohttp.request(method, url + path, headers=headers, **content) as response:
            return response.status, await response.text(), response.headers

    return serve(endpoint, client)


def openai_at(url, **options):
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", _strict_response_validation=True, **options)


def test_openais_stream_helpers_put_the_reply_together():
    async def client(url):
        async with openai_at(url) as sdk:
            async with sdk.responses.stream(model="m", input="Hello") as stream:
                deltas = [event.delta async for event in stream if event.type.endswith(".delta")]
                response = await stream.get_final_response()
            options = {"stream_options": {"include_usage": True}}
            async with sdk.chat.completions.stream(model="m", messages=HELLO, **options) as stream:
                completion = await stream.get_final_completion()
            unasked = await sdk.chat.completions.create(model="m", messages=HELLO, stream=True)
            return deltas, response, completion, [len(chunk.choices) async for chunk in unasked]

    deltas, response, completion, choices = serve(Played(REPLY), client)
    assert deltas == [REPLY.text, '{"id":"A"}', "{}"] and response.output_text == REPLY.text
    assert response.usage.input_tokens_details.cache_write_tokens == 30
    message = completion.choices[0].message
    assert (message.content, completion.usage.total_tokens) == (REPLY.text, 120)
    assert [(call.function.name, call.function.arguments) for call in message.tool_calls] == [
        ("read", '{"id":"A"}'),
        ("list", "{}"),
    ]
    assert set(choices) == {1}  # an agent that asked for no usage reads `choices[0]` of every chunk


def test_anthropics_stream_helper_puts_the_reply_together():
    async def client(url):
        sdk = anthropic.AsyncAnthropic(base_url=url, api_key="k", _strict_response_validation=True)
        async with sdk, sdk.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
            return await stream.get_final_message()

    message = serve(Played(REPLY), client)
    assert message.content[0].text == REPLY.text and message.stop_reason == "tool_use"
    assert [(block.name, block.input) for block in message.content[1:]] == CALLS
    assert (message.usage.cache_creation_input_tokens, message.usage.output_tokens) == (30, 20)


def test_googles_sdk_streams_and_sends_an_image():
    image = genai.types.Part.from_bytes(data=b"\xfb\xff\xfe", mime_type="image/png")

    async def client(url):
        async with genai.Client(api_key="k", vertexai=False, http_options={"base_url": url}).aio as sdk:
            return [
                chunk async for chunk in await sdk.models.generate_content_stream(model="m", contents=["Hi", image])
            ]

    endpoint = Played(REPLY)
    chunks = serve(endpoint, client)
    assert [(call.name, call.args) for chunk in chunks for call in chunk.function_calls] == CALLS
    (request,) = endpoint.asked
    assert (request.stream, request.original.model) == (True, "m")
    assert request.messages[0].attachments[0].data == b"\xfb\xff\xfe"


def test_what_a_caller_refers_to_by_id_reaches_the_model_whole():
    async def client(url):
        async with openai_at(url) as sdk:
            first = await sdk.responses.create(model="m", input="Hello", instructions="Old.")
            results = [
                {"type": "function_call_output", "call_id": item.call_id, "output": item.name}
                for item in first.output[1:]
            ]
            second = await sdk.responses.create(model="m", input=results[::-1], previous_response_id=first.id)
            await sdk.responses.create(model="m", input=[*HELLO, {"type": "item_reference", "id": second.output[0].id}])
            with pytest.raises(openai.BadRequestError, match="resp_other"):
                await sdk.responses.create(model="m", input="Hi", previous_response_id="resp_other")
            with pytest.raises(openai.NotFoundError):
                await sdk.responses.create(model="m", input=[{"id": "msg_other"}])

    endpoint = Played(REPLY, Assistant("Done."))
    serve(endpoint, client)
    _, chained, referring = endpoint.asked
    assert chained.messages[0] == User("Hello") and chained.messages[2:] == [ToolResult("read"), ToolResult("list")]
    assert not chained.system and not chained.original.features
    assert referring.messages[1].text == "Done." and endpoint.refusals == [400, 404]


@pytest.mark.parametrize(
    ("path", "headers", "body"),
    [
        ("/messages", {"x-api-key": "k"}, MESSAGES),
        ("/v1/v1/messages?beta=true", {"authorization": "Bearer other", "x-api-key": "k"}, MESSAGES),
        ("/openai/deployments/d/chat/completions/", {"api-key": "k"}, CHAT),
        ("/v1/models/m:generateContent?key=k", {}, GEMINI),
        ("/v1beta1/projects/p/locations/l/publishers/google/models/m:generateContent", KEY, GEMINI),
    ],
)
def test_any_path_prefix_and_any_place_for_the_key(path, headers, body):
    assert post(Played(REPLY), path, headers, json=BODIES[body])[0] == 200


@pytest.mark.parametrize(
    ("path", "words"),
    [(RESPONSES, "invalid_api_key"), (MESSAGES, "authentication_error"), (GEMINI, "UNAUTHENTICATED")],
)
def test_a_caller_without_the_key_gets_that_protocols_error(path, words):
    endpoint = Played(REPLY)
    status, text, _ = post(endpoint, path, {"authorization": "Bearer other"}, json=BODIES[path])
    assert (status, endpoint.asked, endpoint.refusals) == (401, [], []) and words in text


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        ({"data": b"{oops"}, 400, "not a JSON object"),
        ({"json": {"model": "m"}}, 400, "is missing"),
        ({"json": {key: [] for key in HISTORIES}}, 400, "no message"),
        ({"json": {key: [{"role": "robot"}] for key in HISTORIES}}, 400, "unknown role robot"),
        ({"data": b"[" * 9000}, 400, "64 levels"),
        ({"data": b" " * 20_000}, 413, "larger than the limit"),
        ({"data": gzip.compress(b" " * 10**6), "headers": {**KEY, "content-encoding": "gzip"}}, 413, "larger than"),
    ],
)
def test_a_request_that_cannot_be_read_reaches_no_model(path, content, status, words, monkeypatch):
    monkeypatch.setattr(serving, "MAX_REQUEST_BYTES", 10_000)
    endpoint = Played(REPLY)
    found, text, _ = post(endpoint, path, **content)
    assert (found, endpoint.asked, endpoint.refusals) == (status, [], [status]) and words in text


def test_a_result_that_answers_no_call_is_refused():
    body = {"messages": [*HELLO, {"role": "tool", "tool_call_id": "c9", "content": "x"}]}
    status, text, _ = post(Played(REPLY), CHAT, json=body)
    assert status == 400 and "c9" in text


@pytest.mark.parametrize(
    ("error", "status", "headers"),
    [
        (HttpError(529, "Busy.", retry_after=1.5), 529, {"retry-after": "2", "retry-after-ms": "1500"}),
        (Transient("Busy.", throttled=True, retry_after=3), 429, {"retry-after": "3"}),
        (Transient("Busy."), 503, {}),
        (Rejected("Busy."), 400, {"x-should-retry": "false"}),
        (CapReached("Busy."), 400, {"x-should-retry": "false"}),
    ],
)
def test_a_models_error_is_an_http_error(error, status, headers):
    found, text, sent = post(Played(error), MESSAGES, json=BODIES[MESSAGES])
    assert found == status and "Busy." in text and all(sent[name] == value for name, value in headers.items())


def test_an_sdk_retries_after_the_wait_that_it_is_told_and_meets_a_hangup_as_a_lost_connection():
    async def client(url):
        async with openai_at(url, max_retries=1) as sdk:
            answer = await sdk.responses.create(model="m", input="Hello")
            with pytest.raises(openai.APIConnectionError):
                await sdk.with_options(max_retries=0).responses.create(model="m", input="Hello")
            return answer.output_text

    assert serve(Played(HttpError(429, "Slow down.", retry_after=0.001), REPLY, Hangup()), client) == REPLY.text


def test_other_requests_go_to_the_handler():
    class Counting(Played):
        async def other(self, path, body):
            return [path, body]

    assert post(Counting(), "/v1/messages/count_tokens", json={"a": 1})[1] == '["/v1/messages/count_tokens",{"a":1}]'
    assert post(Counting(), "/v1/models", method="GET")[1] == '["/v1/models",null]'
    assert post(Played(), "/v1/embeddings", json={})[0] == 404


@pytest.mark.parametrize(("protocol", "passed"), [("anthropic", "feature-1"), ("openai-chat", None)])
def test_an_agents_beta_header_reaches_a_target_of_its_protocol_alone(protocol, passed):
    endpoint, vendor = Played(REPLY), loopback.Server(loopback.reply(protocol))
    post(endpoint, MESSAGES, {**KEY, "anthropic-beta": "feature-1", "x-other": "1"}, json=BODIES[MESSAGES])
    loopback.ask(vendor, protocol, endpoint.asked[0])
    assert vendor.seen[0].headers.get("anthropic-beta") == passed and "x-other" not in vendor.seen[0].headers
