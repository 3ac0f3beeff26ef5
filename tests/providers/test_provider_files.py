import subprocess
import sys
from pathlib import Path

import pytest

from evalmatrix.errors import InputError
from evalmatrix.providers import prices
from evalmatrix.providers.config import load_providers, resolve_targets
from evalmatrix.providers.credentials import DUMMY_KEY, api_key, header_values, missing_credentials
from evalmatrix.providers.target import Limits
from evalmatrix.providers.tool_schemas import review


def one(em, name):
    return resolve_targets([name], em.root)[0]


def test_a_model_entry_shapes_the_target(em):
    em.write("prompts/small.md", "Be {brief}.")
    em.write(
        "providers/local.yml",
        """
        protocol: openai-chat
        base_url: http://127.0.0.1:8080/v1/
        concurrency: 4
        params: {seed: 1, temperature: 1}
        models:
          small: {id: org/name:8b, params: {seed: 2}, system_file: prompts/small.md, tokens_per_minute: 900}
        """,
    )
    target = one(em, "local:small")
    assert (target.model, target.system, target.base_url) == ("org/name:8b", "Be {brief}.", "http://127.0.0.1:8080/v1")
    assert target.params == {"seed": 2, "temperature": 1}
    assert (target.provider_limits, target.model_limits) == (Limits(4), Limits(tokens_per_minute=900))
    assert one(em, "local:org/other:70b").model == "org/other:70b"


def test_the_vendors_key_goes_only_where_the_vendors_sdk_would_send_it(em, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    target = one(em, "openai:m")
    assert (api_key(target), target.base_url) == ("sk-real", "http://127.0.0.1:1/v1")
    assert "sk-real" not in repr(target)
    assert any("OPENAI_BASE_URL is set" in note for note in review(target, ())[1])
    assert api_key(one(em, "sim-openai:careful")) == DUMMY_KEY

    em.write("providers/openai.json", '{"base_url": "http://127.0.0.1:2/v1"}')
    target = one(em, "openai:m")
    assert (api_key(target), target.protocol, missing_credentials([target])) == (DUMMY_KEY, "openai-responses", [])


def test_missing_and_unusable_credentials_are_named(em, monkeypatch):
    em.write("providers/google.yaml", "headers:\n  x-team: team ${EVALMATRIX_TEAM}")
    targets = resolve_targets(["google:a", "google:b"], em.root)
    key, header = missing_credentials(targets)
    assert "export GOOGLE_API_KEY=" in key and "export EVALMATRIX_TEAM=" in header
    monkeypatch.setenv("GEMINI_API_KEY", "first\nsecond")
    monkeypatch.setenv("EVALMATRIX_TEAM", "blue\n")
    (problem,) = missing_credentials(targets)
    assert "line break" in problem and "first" not in problem
    assert header_values(targets[0]) == {"x-team": "team blue"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a", "concurrency: 2", '"protocol" is missing'),
        ("openai", "concurency: 2", 'did you mean "concurrency"'),
        ("openai", "concurrency: 0", "greater than or equal to 1"),
        ("openai", "base_url: localhost:8080", "should look like"),
        ("openai", "base_url: http://me:SECRET@127.0.0.1", "cannot hold a password"),
        ("openai", "api_key_env: sk-SECRET", "not the key itself"),
        ("openai", "api_key_env: ANTHROPIC_API_KEY", "would be sent to https://api.openai.com"),
        ("openai", 'headers: {a: "SECRET\\nb: c"}', "one line of ASCII"),
        ("openai", "api_version: v1", "gemini protocol only"),
        ("openai", "models: {a: {price: {input: 1}}}", '"output" is missing'),
        ("openai", "region: us-east-1", 'applies only where "host" is bedrock'),
        ("bedrock", "protocol: gemini", "speaks only anthropic"),
        ("bedrock", "api_key_env: OPENAI_API_KEY", "would be sent to bedrock"),
        ("vertex", "region: a.example/", "pattern"),
        ("sim-openai", "base_url: http://127.0.0.1", "no place in a simulated provider"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(em, name, text, message):
    em.write(f"providers/{name}.yaml", text)
    with pytest.raises(InputError, match=rf"providers/{name}.yaml:1.*{message}") as caught:
        load_providers(em.root)
    assert "SECRET" not in str(caught.value)


def test_all_files_problems_come_at_once(em):
    em.write("providers/a.yaml", "protocol: anthropic")
    em.write("providers/a.yml", "protocol: anthropic")
    em.write("providers/b.yaml", "protocol: soap")
    with pytest.raises(InputError, match=r"(?s)also defined by.*b.yaml:1"):
        load_providers(em.root)


def test_all_bad_targets_come_at_once(em):
    em.write("providers/openai.yaml", "models: {out: {system_file: ../prompt.md}}")
    with pytest.raises(InputError) as caught:
        resolve_targets(["gpt", "opnai:m", "sim-google:carful", "google:../x", "openai:out"], em.root)
    expected = ["provider:model", '"openai"?', '"careful"?', "cannot be sent", "no file in the project"]
    assert all(part in problem for part, problem in zip(expected, caught.value.problems, strict=True))


def test_the_shipped_models_have_prices_and_usable_params():
    root = Path(__file__).parents[2]
    names = [f"{name}:{model}" for name, provider in load_providers(root).items() for model in provider.models]
    assert len(names) > 6
    for target in resolve_targets(names, root):
        assert prices.rates(target) and not review(target, ())[0], target.name


def test_planning_and_decoding_import_nothing_slow():
    code = """
import sys
from evalmatrix import wire
from evalmatrix.providers import config, prices, tool_schemas
prices.reprice(prices.Rates(input=1, output=1), "2027-01-01")
print({"openai", "anthropic", "google.genai", "aiohttp", "httpx2", "genai_prices"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
