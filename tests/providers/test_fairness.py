import pytest

from evalmatrix.providers.hosts.table import VENDORS
from evalmatrix.providers.params import prepare
from evalmatrix.providers.tool_schemas import review
from evalmatrix.transcript import Request, ToolSpec, User
from providers.loopback import PROTOCOLS, TOOL, Server, ask, reply, target


def reviewed(protocol, tools=(), capped=False, **fields):
    return ["\n".join(each) for each in review(target(protocol, "http://127.0.0.1", **fields), tools, capped=capped)]


def sent(protocol, **options):
    server = Server(reply(protocol))
    ask(server, protocol, **options)
    return server.seen[0].body


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("params", [{"tools": []}, {"model": "x"}, {"messages": []}, {"n": 2}, {"max_tokens": "9"}])
def test_params_that_would_break_the_comparison_stop_the_run(protocol, params):
    assert reviewed(protocol, [TOOL], params=params)[0].startswith('target "p:m"')
    assert not reviewed(protocol, [TOOL])[0]


def test_what_is_dropped_added_or_renamed_is_reported():
    params = {"stream": True, "max_output_tokens": 50}
    notes, body = reviewed("anthropic", params=params)[1], sent("anthropic", params=params)
    assert all(part in notes for part in ("dropped stream", "is sent as max_tokens"))
    assert not params.keys() & body.keys() and body["max_tokens"] == 50
    assert "added max_tokens: 32000" in reviewed("anthropic")[1]
    assert "--max-cost" in reviewed("gemini", capped=True)[1]
    assert "--max-cost" not in reviewed("gemini")[1]
    assert sent("openai-responses", params={"reasoning_effort": "low"})["reasoning"] == {"effort": "low"}


@pytest.mark.parametrize("protocol", ["openai-responses", "openai-chat", "gemini"])
def test_nothing_is_stored_at_the_vendor_unless_asked(protocol):
    at_the_vendor = prepare(target(protocol, VENDORS[protocol].url.removesuffix("/v1")))
    assert at_the_vendor.body(Request("", (), [User("Hi")]), None)["store"] is False
    assert ("store" in sent(protocol)) == (protocol == "openai-responses")
    assert sent(protocol, params={"store": True})["store"] is True
    assert "store" not in sent(protocol, params={"store": None})


def test_gemini_params_are_nested_and_take_either_spelling():
    params = {"top_p": 0.5, "generation_config": {"max_output_tokens": 99}, "safety_settings": []}
    body = sent("gemini", params=params)
    assert (body["generationConfig"], body["safetySettings"]) == ({"topP": 0.5, "maxOutputTokens": 99}, [])


@pytest.mark.parametrize(
    ("tool", "refusing"),
    [
        (ToolSpec("a.b", "", {}), ()),
        (ToolSpec("a b", "", {}), PROTOCOLS),
        (ToolSpec("1a", "", {}), ("gemini",)),
        (ToolSpec("a" * 65, "", {}), PROTOCOLS[:2]),
        (ToolSpec("a", "", {"type": "object", "oneOf": []}), PROTOCOLS[:3]),
        (ToolSpec("a", "", {"type": "string"}), PROTOCOLS),
    ],
)
def test_a_tool_that_a_vendor_refuses_is_found_first(tool, refusing):
    assert tuple(protocol for protocol in PROTOCOLS if reviewed(protocol, [tool])[0]) == refusing


def test_a_schema_rewrite_is_reported_and_leaves_the_original():
    tool = ToolSpec("a", "", {"properties": {"tags": {"type": "array"}, "kind": {"const": {"type": "array"}}}})
    assert 'tool "a": added items' in reviewed("openai-responses", [tool])[1]
    assert "items" not in reviewed("gemini", [tool])[1]
    (declared,) = sent("openai-responses", request=Request("", (tool,), [User("Hi")]))["tools"]
    assert declared["strict"] is False
    assert declared["parameters"]["properties"] == {
        "tags": {"type": "array", "items": {}},
        "kind": {"const": {"type": "array"}},
    }
    assert tool.parameters["properties"]["tags"] == {"type": "array"}
