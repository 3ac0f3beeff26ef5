from datetime import UTC, datetime

import genai_prices
import pytest

from evalmatrix.providers import prices
from evalmatrix.providers.hosts.table import VENDORS
from evalmatrix.providers.rates import Rates
from evalmatrix.transcript import Usage
from providers.loopback import target


def priced(protocol, model, **fields):
    return target(protocol, "http://127.0.0.1", model=model, **fields)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize(
    ("protocol", "model", "params"),
    [
        ("openai-responses", "gpt-6.2-sol", {}),
        ("openai-responses", "gpt-6.2-sol", {"service_tier": "fast"}),
        ("openai-chat", "gpt-4.1-mini-2025-04-14", {}),
        ("anthropic", "claude-sonnet-4-5-20250929", {}),
        ("anthropic", "claude-sonnet-5-6", {}),
        ("gemini", "gemini-3.1-pro-preview", {}),
        ("gemini", "gemini-4-hydrogen", {"service_tier": "flex"}),
    ],
)
def test_cost_agrees_with_genai_prices(protocol, model, params, scale):
    usage = Usage(1000 * scale, 2000 * scale, 500 * scale, 300, 700)
    theirs = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=usage.all_input,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            output_tokens=usage.all_output,
        ),
        model,
        provider_id=VENDORS[protocol].name,
        genai_request_timestamp=datetime.now(UTC),
        price_context=params,
    )
    model_prices = prices.model_prices(priced(protocol, model, params=params))
    assert model_prices.cost(usage) == pytest.approx(float(theirs.total_price))
    input_cost, per_token = model_prices.worst(usage.all_input)
    assert input_cost + per_token * usage.all_output >= model_prices.cost(usage)


@pytest.mark.parametrize(
    ("protocol", "model"),
    [("gemini", "gemini-3.8-flash-typo"), ("anthropic", "claude-sonnet-4-66"), ("openai-chat", "llama-3")],
)
def test_a_mistyped_or_unknown_model_has_no_price(protocol, model):
    assert prices.rates(priced(protocol, model)) is None
    assert prices.estimate(priced(protocol, model), 1, 1) is None


def test_repricing_follows_the_date():
    today = prices.rates(priced("gemini", "models/gemini-3.8-flash"))
    before, after = prices.reprice(today, "2026-12-30"), prices.reprice(today, "2027-01-03")
    assert (before.input, after.input, before.date) == (0.75, 1.5, "2026-12-30")


def test_an_hours_cache_is_dearer_to_write():
    short, long = ({"cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in ("5m", "1h"))
    found = [prices.rates(priced("anthropic", "claude-sonnet-5-6", params=each)) for each in (short, long)]
    assert found[1].cache_write > found[0].cache_write
    assert prices.reprice(found[1], "2027-01-01").cache_write == 4


def test_a_provider_files_price_wins():
    own = Rates(input=1, output=10, cache_read=0)
    mine = priced("openai-chat", "gpt-6-luna", price=own)
    assert prices.model_prices(mine).cost(Usage(1000, 1000, 1000, 100, 100)) == 0.004
    assert prices.estimate(mine, 10**6, 10**6) == 11
    assert prices.reprice(own, "2020-01-01") is own


def test_an_embedding_model_is_priced_by_its_input():
    assert prices.estimate(priced("openai-chat", "text-embedding-3-small"), 10**6, 0) == 0.02
