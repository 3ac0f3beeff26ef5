"""Bedrock, Vertex and Foundry, on loopback. Every credential is a dummy that is given, so none is looked up."""

import asyncio
import base64
import json
import os
import struct
import sys
import zlib

import pytest
from google.oauth2.credentials import Credentials
from msgspec.structs import replace

from evalmatrix.errors import Fatal, InputError
from evalmatrix.providers import prices
from evalmatrix.providers.client import Pool
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.hosts import bedrock, foundry, vertex
from providers.loopback import HELLO, Server, error, events, reply, sse
from support import SHARED

SECRET = "Zq81LmXw04TbNe72Ku59Rv"
BEDROCK = {"ANTHROPIC_BEDROCK_BASE_URL": "{url}", "AWS_BEARER_TOKEN_BEDROCK": SECRET}
SIGNED = {
    "ANTHROPIC_BEDROCK_BASE_URL": "{url}",
    "AWS_REGION": "eu-west-1",
    "AWS_ACCESS_KEY_ID": "AKIADUMMY0123456789X",
    "AWS_SECRET_ACCESS_KEY": "dummy-Hh47Pc20Yd93Ga",
    "AWS_SESSION_TOKEN": SECRET,
}
PROJECT = {"ANTHROPIC_VERTEX_BASE_URL": "{url}/v1", "GOOGLE_VERTEX_BASE_URL": "{url}", "GOOGLE_CLOUD_PROJECT": "p"}
VERTEX = {**PROJECT, "CLOUDSDK_AUTH_ACCESS_TOKEN": SECRET}
FOUNDRY = {"ANTHROPIC_FOUNDRY_BASE_URL": "{url}/anthropic", "ANTHROPIC_FOUNDRY_API_KEY": SECRET}
SONNET = "claude-sonnet-5-6"
CLOUDS = {
    f"bedrock:us.anthropic.{SONNET}": (BEDROCK, "anthropic", f"/model/us.anthropic.{SONNET}/invoke"),
    f"vertex:{SONNET}": (
        VERTEX,
        "anthropic",
        f"/v1/projects/p/locations/global/publishers/anthropic/models/{SONNET}:rawPredict",
    ),
    "vertex:gemini-4-hydrogen": (
        VERTEX,
        "gemini",
        "/v1beta1/projects/p/locations/global/publishers/google/models/gemini-4-hydrogen:generateContent",
    ),
    f"foundry:{SONNET}": (FOUNDRY, "anthropic", "/anthropic/v1/messages"),
}
every_cloud = pytest.mark.parametrize("name", CLOUDS)


@pytest.fixture(autouse=True)
def nothing_ambient(no_real_endpoint, monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "CLOUD")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setattr("google.auth.default", lambda **_: pytest.fail("credentials were looked up"))


@pytest.fixture
def ask(em, monkeypatch):
    def ask(server, name, environment, request=HELLO, file=""):
        async def main():
            async with server.running() as url:
                for variable, value in environment.items():
                    monkeypatch.setenv(variable, value.format(url=url))
                if file:
                    em.write(f"providers/{name.partition(':')[0]}.yaml", file.format(url=url))
                async with Pool(resolve_targets([name], em.root)) as pool:
                    return await pool.client(name).ask(request)

        return asyncio.run(main())

    return ask


@every_cloud
def test_a_call_goes_to_the_clouds_path_with_its_credential_alone(ask, name):
    environment, protocol, path = CLOUDS[name]
    ambient = {
        "ANTHROPIC_CUSTOM_HEADERS": "X-Org: ambient",
        "ANTHROPIC_API_KEY": "ambient",
        "GOOGLE_API_KEY": "ambient",
    }
    server = Server(reply(protocol, f"Hi {SECRET}"))
    got = ask(server, name, environment | ambient)
    assert got.text == "Hi [redacted]" and got.cost > 0
    (seen,) = server.seen
    assert seen.url == path and SECRET in str(seen.headers) and "ambient" not in str(seen[:3])
    assert not {"store", "cache_control"} & set(seen.body)
    assert ("cache_control" in json.dumps(seen.body)) == (protocol == "anthropic")


@every_cloud
def test_a_refused_credential_stops_the_target_and_is_not_shown(ask, name):
    with pytest.raises(Fatal, match="check the key in") as caught:
        ask(Server((403, {"message": f"Bad token {SECRET}"}, None)), name, CLOUDS[name][0])
    assert SECRET not in str(caught.value)


def frame(payload, **headers):
    """One message of AWS's event stream."""
    head = b""
    for name, value in headers.items():
        name = ":" + name.replace("_", "-")
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def aws_stream(content):
    return 200, content, {"content-type": "application/vnd.amazon.eventstream"}


def chunks(each):
    payloads = [{"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in each]
    return b"".join(frame(payload, message_type="event", event_type="chunk") for payload in payloads)


@every_cloud
def test_a_stream_is_read(ask, name):
    environment, protocol, _ = CLOUDS[name]
    whole = [event for part in events(protocol, "Hi") for event in part]
    server = Server(sse(whole))
    if name.startswith("bedrock"):
        pytest.importorskip("botocore", reason="needs the bedrock extra")
        server = Server(aws_stream(chunks(whole)))
    got = ask(server, name, environment, replace(HELLO, stream=True))
    assert (got.text, got.usage.total) == ("Hi", 110) and got.first_token is not None
    assert "stream" in server.seen[0].url or server.seen[0].body["stream"]


def test_a_bedrock_stream_that_fails_or_is_damaged_is_retried(ask):
    pytest.importorskip("botocore", reason="needs the bedrock extra")
    opening, token, ending = events("anthropic", "Hi")
    failure = frame({"message": "Busy"}, message_type="exception", exception_type="modelStreamErrorException")
    bodies = [chunks(opening) + failure, chunks(opening)[:-1] + b"?" + chunks(token), chunks(opening + token + ending)]
    got = ask(Server(*map(aws_stream, bodies)), f"bedrock:{SONNET}", BEDROCK, replace(HELLO, stream=True))
    assert (got.text, got.retries) == ("Hi", 2)


@pytest.mark.parametrize(
    "model", [f"us.anthropic.{SONNET}", "arn:aws:bedrock:eu-west-1:1:application-inference-profile/a"]
)
def test_bedrock_gets_the_very_request_that_was_signed(ask, model):
    pytest.importorskip("boto3", reason="needs the bedrock extra")
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials as AwsCredentials

    async def check(seen):
        signed = seen.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
        headers = {name: seen.headers[name] for name in signed}
        request = AWSRequest("POST", f"http://{seen.headers['host']}{seen.url}", headers, await seen.request.read())
        request.context["timestamp"] = seen.headers["x-amz-date"]
        keys = AwsCredentials(SIGNED["AWS_ACCESS_KEY_ID"], SIGNED["AWS_SECRET_ACCESS_KEY"], SECRET)
        signer = SigV4Auth(keys, "bedrock", "eu-west-1")
        signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        return (
            reply("anthropic", str(seen.headers)) if seen.headers["authorization"].endswith(signature) else error(403)
        )

    got = ask(Server(check), f"bedrock:{model}", SIGNED, file="headers: {{X-Team: blue}}")
    assert "x-team" in got.text and SECRET not in got.text and "AKIADUMMY" not in got.text


@pytest.mark.parametrize(
    ("model", "old"),
    [("eu.anthropic.claude-haiku-4-5-20251001-v1:0", True), ("us.anthropic.claude-sonnet-4-6", True), (SONNET, False)],
)
def test_bedrocks_older_models_get_the_version_that_they_take(ask, model, old):
    server = Server(reply("anthropic"))
    ask(server, f"bedrock:{model}", BEDROCK)
    assert (server.seen[0].body["anthropic_version"] == "bedrock-2023-05-31") == old


def test_mantle_gets_the_messages_api_as_it_is(ask):
    server = Server(reply("anthropic"))
    environment = {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "{url}/anthropic", "AWS_BEARER_TOKEN_BEDROCK": SECRET}
    ask(server, f"aws:anthropic.{SONNET}", environment, file="host: bedrock-mantle")
    assert (server.seen[0].url, server.seen[0].body["model"]) == ("/anthropic/v1/messages", f"anthropic.{SONNET}")


@pytest.mark.parametrize(("model", "protocol"), [(SONNET, "anthropic"), ("gemini-4-hydrogen", "gemini")])
def test_googles_default_credentials_give_the_token_and_the_project(ask, model, protocol, monkeypatch):
    monkeypatch.setattr("google.auth.default", lambda **_: (Credentials(SECRET), "theirs"))
    server = Server(reply(protocol, SECRET))
    assert (
        ask(server, f"vertex:{model}", PROJECT | {"GOOGLE_CLOUD_PROJECT": ""}, file="region: eu").text == "[redacted]"
    )
    assert "/projects/theirs/locations/eu/" in server.seen[0].url


def test_foundry_signs_in_with_entra_where_no_key_is_set(ask, monkeypatch):
    identity = pytest.importorskip("azure.identity", reason="needs the foundry extra")
    monkeypatch.setattr(identity, "DefaultAzureCredential", lambda: None)
    monkeypatch.setattr(identity, "get_bearer_token_provider", lambda *_: lambda: SECRET)
    server = Server(reply("anthropic", SECRET))
    assert ask(server, f"foundry:{SONNET}", FOUNDRY | {"ANTHROPIC_FOUNDRY_API_KEY": ""}).text == "[redacted]"
    assert server.seen[0].headers["authorization"] == f"Bearer {SECRET}"


@every_cloud
def test_an_address_in_a_file_gets_no_ambient_credential(ask, name):
    environment, protocol, _ = CLOUDS[name]
    server = Server(reply(protocol))
    ask(server, name, SIGNED | environment, file="base_url: {url}")
    assert SECRET not in str(server.seen[0][:3]) and "AKIA" not in str(server.seen[0][:3])


def no_credentials(**_):
    raise RuntimeError("Your default credentials were not found")


@pytest.mark.parametrize(
    ("name", "environment", "message"),
    [
        ("bedrock:m", SIGNED, r"pip install 'evalmatrix\[bedrock\]'"),
        ("bedrock:m", BEDROCK | {"AWS_REGION": "a.example/"}, "AWS_REGION.* should name a region"),
        ("vertex:m", PROJECT, "cannot sign in to vertex: Your default credentials were not found"),
        ("vertex:m", VERTEX | {"GOOGLE_CLOUD_PROJECT": ""}, "export GOOGLE_CLOUD_PROJECT"),
        ("foundry:m", {"ANTHROPIC_FOUNDRY_API_KEY": SECRET}, "export ANTHROPIC_FOUNDRY_RESOURCE"),
    ],
)
def test_what_is_missing_is_named_before_any_request(ask, name, environment, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.setattr("google.auth.default", no_credentials)
    server = Server({})
    with pytest.raises(InputError, match=message):
        ask(server, name, environment)
    assert not server.seen


def test_missing_credentials_leave_no_run_behind(em):
    em.write("suites/a.yaml", "cases: [{id: a, user: Hi, expect: {answer_includes: Hi}}]")
    assert "ANTHROPIC_FOUNDRY_RESOURCE" in em("run", "-t", "foundry:m", exits=2).stderr
    assert not list(em.root.glob("results/runs/2*"))


@pytest.mark.parametrize(
    ("file", "model", "host", "url"),
    [
        ("host: bedrock\nregion: eu-west-1", "m", bedrock, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        ("host: bedrock-mantle\nregion: us-east-1", "m", bedrock, "https://bedrock-mantle.us-east-1.api.aws/anthropic"),
        ("host: vertex", "gemini-4", vertex, "https://aiplatform.googleapis.com"),
        ("host: vertex\nregion: eu", SONNET, vertex, "https://aiplatform.eu.rep.googleapis.com/v1"),
        ("host: vertex\nregion: us-east5", SONNET, vertex, "https://us-east5-aiplatform.googleapis.com/v1"),
        ("host: foundry\nresource: ours", "m", foundry, "https://ours.services.ai.azure.com/anthropic"),
    ],
)
def test_a_clouds_usual_address(em, file, model, host, url):
    em.write("providers/p.yaml", file)
    assert host.address(resolve_targets([f"p:{model}"], em.root)[0]) == url


@pytest.mark.parametrize(
    ("name", "region", "price"),
    [
        (f"bedrock:global.anthropic.{SONNET}", "us-east-1", 2),
        (f"bedrock:us.anthropic.{SONNET}", "us-east-1", 2.2),
        ("bedrock:eu.anthropic.claude-haiku-4-5-20251001-v1:0", "eu-west-1", 1.1),
        (f"bedrock:us-gov.anthropic.{SONNET}", "us-gov-west-1", None),
        (f"vertex:{SONNET}", "global", 2),
        (f"vertex:{SONNET}", "us-east5", None),
        ("vertex:gemini-2.5-flash", "us-central1", 0.3),
        (f"foundry:{SONNET}", "", 2),
    ],
)
def test_the_price_is_that_of_the_host_and_region(em, monkeypatch, name, region, price):
    monkeypatch.setenv("AWS_REGION", region)
    monkeypatch.setenv("CLOUD_ML_REGION", region)
    rates = prices.rates(resolve_targets([name], em.root)[0])
    assert (rates and rates.input) == price


def test_a_file_of_a_clouds_name_that_describes_another_server_stays_so(em):
    em.write("providers/foundry.yaml", "protocol: openai-responses\nbase_url: http://127.0.0.1:1/v1")
    (target,) = resolve_targets(["foundry:m"], em.root)
    assert (target.cloud, target.protocol) == ("", "openai-responses")


def test_recorded_traffic_has_our_paths_and_is_read(ask):
    files = [*SHARED.glob("recordings-more/*/bedrock-*.json"), *SHARED.glob("recordings-more/*/vertex-*.json")]
    if not files:
        pytest.skip("needs the shared recordings")
    for file in files:
        recording = json.loads(file.read_text())
        exchange = recording["exchanges"][0]
        path, response = exchange["path"], exchange["response"]
        if file.name.startswith("bedrock"):
            name, environment = "bedrock:" + path.split("/")[2], BEDROCK
        else:
            name = "vertex:" + path.split("/")[-1].partition(":")[0]
            environment = VERTEX | {"GOOGLE_CLOUD_PROJECT": "PROJECT", "GOOGLE_CLOUD_LOCATION": "LOCATION"}
        server = Server(response.encode() if recording["stream"] else response)
        got = ask(server, name, environment, replace(HELLO, stream=recording["stream"]))
        assert server.seen[0].url == path and got.text and got.usage
        assert (got.cost is None) == ("flex" in file.name)
