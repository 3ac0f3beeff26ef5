"""How this machine reaches a server: connections, proxies and certificate authorities."""

import codecs
import os
import socket
import ssl
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import certifi
from yarl import URL

from evalmatrix.errors import InputError

CONNECT_SECONDS = 10.0
KEEP_ALIVE_SECONDS = 60


def _socket(address_info: tuple[Any, ...]) -> socket.socket:
    """Makes a socket with TCP keep-alive, or a NAT would drop the connection of a model that thinks for minutes."""
    family, kind, protocol, *_ = address_info
    opened = socket.socket(family, kind, protocol)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # macOS has the second in place of the first
        if hasattr(socket, name):
            opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE_SECONDS)
    return opened


def open_session() -> aiohttp.ClientSession:
    codecs.lookup("idna")  # or the first connection would import it, inside a timed call
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
    )


@cache
def _tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    if not file and not folder:
        file = certifi.where()
    try:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    except OSError as error:
        raise InputError(f"SSL_CERT_FILE: {file} holds no usable certificates ({error}); correct or unset it") from None


def tls_context() -> ssl.SSLContext:
    """Trusts the authorities that the environment names, or else the bundled ones."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


def _is_http_url(text: str) -> bool:
    try:
        url = URL(text)
    except ValueError:
        return False
    return url.scheme in ("http", "https") and bool(url.host)


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for `url`."""
    parts = urlsplit(url)
    proxies = getproxies_environment()
    scheme = parts.scheme if parts.scheme in proxies else "all"
    proxy = proxies.get(scheme)
    if not proxy or proxy_bypass_environment(parts.netloc, proxies):
        return None
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not _is_http_url(proxy):
        remedy = f"change it, or list {parts.hostname} in NO_PROXY"
        raise InputError(f"{scheme.upper()}_PROXY should look like http://host:port; {remedy}")
    return proxy


def proxy_secrets(proxy: str | None) -> list[str]:
    password = urlsplit(proxy or "").password
    if not password:
        return []
    return [password, unquote(password)]
