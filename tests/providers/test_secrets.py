"""Where keys go and where they do not: echoes, ambient settings, redirects, proxies and TLS."""

import asyncio
import os
import ssl
import subprocess
import traceback
from contextlib import suppress

import pytest
import trustme

from evalmatrix.errors import Fatal, InputError, ProviderError
from evalmatrix.providers.client import Pool
from evalmatrix.providers.scrub import Scrubber
from providers.loopback import HELLO, PROTOCOLS, Server, ask, error, reply, target

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
KEY, TOKEN = "sk-Zq81LmXw04TbNe72Ku59Rv", "Hh47/Pc20+Yd93Ga"
ECHO = f"whole {KEY}, part {KEY[6:17]}, masked {KEY[:7]}*********{KEY[-4:]}, header {TOKEN}"
KEYED = {"key_variables": ("EVALMATRIX_KEY",), "headers": {"X-Gateway": "id ${EVALMATRIX_TOKEN}"}}


@pytest.fixture(autouse=True)
def keys(no_real_endpoint, monkeypatch):
    monkeypatch.setenv("EVALMATRIX_KEY", KEY)
    monkeypatch.setenv("EVALMATRIX_TOKEN", TOKEN)


def leaked(text):
    return [
        secret[at : at + 4] for secret in (KEY, TOKEN) for at in range(len(secret) - 3) if secret[at : at + 4] in text
    ]


@every_protocol
@pytest.mark.parametrize(
    "entry",
    [error(401, ECHO), error(400, "x" * 285 + ECHO), error(200, ECHO), (502, ECHO.encode(), None), ECHO.encode()],
)
def test_an_echoed_key_reaches_no_error(protocol, entry):
    with pytest.raises(ProviderError) as caught:
        ask(Server(entry), protocol, **KEYED)
    assert not leaked("".join(traceback.format_exception(caught.value)))


@every_protocol
def test_an_echoed_key_reaches_no_reply(protocol):
    server = Server(reply(protocol, ECHO, {KEY: ECHO}))
    got = ask(server, protocol, **KEYED)
    assert not leaked(repr(got)) and got.text.startswith("whole [redacted], part [redacted]")
    assert KEY in str(server.seen[0].headers) and server.seen[0].headers["x-gateway"] == f"id {TOKEN}"


def test_ordinary_words_in_a_made_up_key_stay_in_replies():
    scrubber = Scrubber(["sk-assistant-key", "none"])
    assert scrubber.value({"role": "assistant", "text": "none"}) == {"role": "assistant", "text": "none"}
    assert scrubber.message("bad key none or sk-assistant-key") == "bad key [redacted] or [redacted]"


@every_protocol
def test_a_vendors_ambient_settings_reach_no_other_endpoint(protocol, monkeypatch):
    names = "API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID", "GENAI_API_VERSION"
    for vendor in ("OPENAI", "ANTHROPIC", "GOOGLE", "GEMINI"):
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Org: ambient\nAuthorization: Bearer ambient")
        for name in names:
            monkeypatch.setenv(f"{vendor}_{name}", "ambient")
    server = Server(reply(protocol))
    ask(server, protocol)
    assert "ambient" not in str(server.seen[0][:3])
    assert os.environ["OPENAI_ORG_ID"] == "ambient"
    ask(server, protocol, official=True, **KEYED)
    assert "ambient" in str(server.seen[1][:3])


def through(server, protocol, scenario, tls=None):
    """Asks `server`, inside the context that `scenario` makes."""

    async def main():
        async with server.running(tls) as url, await scenario(url), Pool([target(protocol, url, **KEYED)]) as pool:
            return await pool.client("p:m").ask(HELLO)

    return asyncio.run(main())


@every_protocol
def test_a_redirect_is_not_followed(protocol):
    server = Server((307, {}, {"location": "/elsewhere"}), reply(protocol))
    with pytest.raises(Fatal, match="redirects are not followed"):
        ask(server, protocol, **KEYED)
    assert len(server.seen) == 1


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    path = tmp_path_factory.mktemp("ca") / "ca.pem"
    ca.cert_pem.write_to_path(path)
    return context, path


@every_protocol
def test_a_private_ca_is_trusted_only_when_named(protocol, authority, monkeypatch):
    context, path = authority
    server = Server(reply(protocol, "Hi"))
    with pytest.raises(Fatal, match="SSL_CERT_FILE"):
        ask(server, protocol, tls=context)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    assert ask(server, protocol, tls=context).text == "Hi"


@every_protocol
def test_a_folder_of_cas_is_trusted(protocol, authority, monkeypatch):
    context, path = authority
    try:
        subprocess.run(["openssl", "rehash", path.parent], check=True)
    except FileNotFoundError:
        pytest.skip("needs the openssl command")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(path.parent))
    assert ask(Server(reply(protocol, "Hi")), protocol, tls=context).text == "Hi"


async def pipe(reader, writer):
    with suppress(ConnectionError, asyncio.CancelledError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@every_protocol
@pytest.mark.parametrize(("scheme", "exempt"), [("http", False), ("https", False), ("http", True)])
def test_proxy_variables_are_obeyed(protocol, scheme, exempt, authority, monkeypatch):
    heads = []

    async def start_proxy(url):
        async def relay(reader, writer):
            heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far_writer.write(head)
            with suppress(asyncio.CancelledError):
                await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

        proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:word@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        return proxy

    monkeypatch.setenv("SSL_CERT_FILE", str(authority[1]))
    monkeypatch.setenv("NO_PROXY", "a.example, 127.0.0.1" if exempt else "a.example")
    tls = authority[0] if scheme == "https" else None
    assert through(Server(reply(protocol, "Hi")), protocol, start_proxy, tls).text == "Hi"
    assert len(heads) == (not exempt)
    assert all(b"Basic bWU6d29yZA==" in head and (KEY.encode() in head) == (not tls) for head in heads)


@pytest.mark.parametrize(("name", "value"), [("SSL_CERT_FILE", "missing.pem"), ("HTTPS_PROXY", "socks5://127.0.0.1:1")])
def test_an_unusable_setting_is_refused_before_any_request(name, value, authority, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=name):
        ask(Server({}), "gemini", tls=authority[0])
