"""Passing an agent's request for embeddings on to a target that speaks OpenAI's API."""

import math
import re
import time
import zlib

import aiohttp

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, encode, parsed
from evalmatrix.base.text import clip, printable
from evalmatrix.errors import Rejected
from evalmatrix.providers.credentials import api_key, header_values, secret_values
from evalmatrix.providers.limits.cost_cap import CostCap, Quote
from evalmatrix.providers.network import proxy_for, tls_context
from evalmatrix.providers.prices import ModelPrices
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Assistant, Usage

_SIMULATED_DIMENSIONS = 1536


def _word_counts(text: str, dimensions: int) -> list[float]:
    """Makes a simulated embedding: a unit vector that is closer to those of texts with the same words."""
    vector = [0.0] * dimensions
    for word in re.findall(r"\w+", text.lower()) or [""]:
        vector[zlib.crc32(word.encode()) % dimensions] += 1
    length = math.hypot(*vector)
    return [count / length for count in vector]


def _simulated(target: Target, body: JsonObject) -> Assistant:
    texts = body.get("input")
    if not isinstance(texts, list) or (texts and isinstance(texts[0], int)):
        texts = [texts]
    dimensions = body.get("dimensions")
    if not isinstance(dimensions, int) or not 0 < dimensions <= 2**14:
        dimensions = _SIMULATED_DIMENSIONS
    data = []
    for index, text in enumerate(texts):
        data.append({"object": "embedding", "index": index, "embedding": _word_counts(as_text(text), dimensions)})
    native = {"object": "list", "model": target.model, "data": data, "usage": {"prompt_tokens": 0, "total_tokens": 0}}
    return Assistant(usage=Usage(), cost=0.0, model=target.model, native=native)


class Embedder:
    def __init__(
        self, target: Target, session: aiohttp.ClientSession, model_prices: ModelPrices | None, budget: CostCap
    ) -> None:
        self._target = target
        self._session = session
        self._model_prices = model_prices
        self._budget = budget

    async def embed(self, body: JsonObject, timeout: float) -> Assistant:
        """Requests embeddings, and returns the vendor's body as `native`. Raises `ProviderError` or `CapReached`."""
        target = self._target
        if target.simulated:
            return _simulated(target, body)
        if not target.protocol.startswith("openai"):
            raise Rejected(f"embeddings are passed on only in OpenAI's format, which {target.name} does not speak")
        content = encode(body | {"model": target.model})
        held = None
        if self._budget.cap is not None and self._model_prices:
            worst, _ = self._model_prices.worst(len(content))
            held = await self._budget.reserve(Quote(worst, 0.0, 1, 1), target.name, 0)
        cost = None
        try:
            started = time.perf_counter()
            reply = await self._post(content, timeout)
            seconds = round(time.perf_counter() - started, 4)
            usage = _usage(reply)
            if usage and self._model_prices:
                cost = self._model_prices.cost(usage)
        finally:
            self._budget.settle(held, cost)
        return Assistant(usage=usage, cost=cost, seconds=seconds, model=target.model, native=reply)

    async def _post(self, content: bytes, timeout: float) -> JsonObject:
        target = self._target
        url = f"{target.base_url.rstrip('/')}/embeddings"
        headers = {"content-type": "application/json", "authorization": f"Bearer {api_key(target)}"}
        headers |= {name.lower(): value for name, value in header_values(target).items()}
        try:
            async with self._session.post(
                url,
                data=content,
                headers=headers,
                proxy=proxy_for(url),
                ssl=tls_context(),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                text = await response.text(errors="replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Rejected(f"{target.name} gave no embeddings: {type(error).__name__}") from None
        reply = parsed(text)
        if response.status != 200 or not isinstance(reply, dict):
            raise self._rejection(response.status, text)
        return reply

    def _rejection(self, status: int, text: str) -> Rejected:
        """Builds a rejection without secrets, since the agent sees it too and a server may quote the key."""
        message = f"{self._target.name} gave no embeddings: HTTP {status}"
        if status in (401, 403):
            return Rejected(message)
        said = Scrubber(secret_values(self._target)).message(text)
        return Rejected(f"{message}: {printable(clip(said, 200))}")


def _usage(reply: JsonObject) -> Usage | None:
    usage: Json = reply.get("usage")
    tokens = usage.get("prompt_tokens") if isinstance(usage, dict) else None
    return Usage(input=tokens) if isinstance(tokens, int) else None
