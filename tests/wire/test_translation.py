"""What becomes of an agent's request, a strict tool or an output schema on the way to a target."""

import pytest

from evalmatrix.errors import Rejected
from evalmatrix.providers.params import prepare
from evalmatrix.providers.target import Target
from evalmatrix.providers.tool_schemas import review
from evalmatrix.transcript import Assistant, Call, Controls, Request, ToolResult, ToolSpec, User
from evalmatrix.wire import FORMATS, tool_names

RESPONSES, CHAT, ANTHROPIC, GEMINI = FORMATS
HELLO = [{"role": "user", "content": "Hello"}]
HISTORIES = {
    RESPONSES: {"input": HELLO},
    CHAT: {"messages": HELLO},
    ANTHROPIC: {"messages": HELLO},
    GEMINI: {"contents": "Hello"},
}
FUNCTION = {"type": "function", "name": "read", "parameters": {"type": "object"}}
BUDGETED = {"type": "enabled", "budget_tokens": 1024}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def target(protocol, **params):
    return Target(name="p:m", provider="p", protocol=protocol, model="m", params=params, simulated=True)


def agents(protocol, **fields):
    return FORMATS[protocol].read_request({"model": "theirs", **HISTORIES[protocol], **fields}).request


def sent(request, protocol, **params):
    prepared = prepare(target(protocol, **params))
    return prepared.body(request, prepared.limit_for(request)), "\n".join(prepared.differences(request)[1])


def test_on_the_same_protocol_all_passes_through():
    fields = {"tools": [FUNCTION, {"type": "web_search"}], "store": True, "text": {"verbosity": "low"}, "novel": 1}
    assert sent(agents(RESPONSES, **fields), RESPONSES) == ({"model": "m", "input": HELLO, **fields}, "")
    assert sent(agents(CHAT, max_tokens=5), CHAT)[0] == {
        "model": "m",
        "messages": HELLO,
        "max_tokens": 5,
        "store": False,
    }


def test_a_targets_params_win_and_say_so():
    request = agents(RESPONSES, reasoning={"effort": "none", "summary": "auto"}, temperature=0, max_output_tokens=50)
    body, notes = sent(request, RESPONSES, reasoning_effort="high", max_output_tokens=70)
    assert (body["reasoning"], body["max_output_tokens"]) == ({"effort": "high", "summary": "auto"}, 70)
    assert 'reasoning.effort: "none" gives way' in notes and "max_output_tokens: 50 gives way" in notes
    assert "seed" not in sent(agents(CHAT, seed=1), CHAT, seed=None)[0]
    body, _ = sent(
        agents(GEMINI, generation_config={"top_p": 1, "seed": 2}), GEMINI, top_p=0.5, cache_control={"mode": "OFF"}
    )
    assert (body["generationConfig"], body["cacheControl"]) == ({"topP": 0.5, "seed": 2}, {"mode": "OFF"})


def test_what_has_a_counterpart_is_translated_and_other_tuning_is_dropped_with_a_note():
    tools = [{"type": "function", "function": {"name": "read"}}]
    request = agents(CHAT, tools=tools, stop="x", seed=0, temperature=0, parallel_tool_calls=False, logit_bias={"1": 1})
    body, notes = sent(request, GEMINI)
    assert body["generationConfig"] == {"stopSequences": ["x"], "seed": 0, "temperature": 0}
    assert [name in notes for name in ("logit_bias", "parallel_calls", "seed")] == [True, True, False]
    body, notes = sent(request, ANTHROPIC)
    assert body["tool_choice"] == {"type": "auto", "disable_parallel_tool_use": True}
    assert [name in notes for name in ("logit_bias", "parallel_calls", "seed")] == [True, False, True]


@pytest.mark.parametrize(
    ("effort", "protocol", "tools", "level", "noted"),
    [
        ("high", ANTHROPIC, [], "high", False),
        ("none", ANTHROPIC, [], None, True),
        ("minimal", ANTHROPIC, [], "low", True),
        ("max", GEMINI, [], "XHIGH", True),
        ("low", CHAT, [], "low", False),
    ],
)
def test_reasoning_effort_crosses_as_the_nearest_level(effort, protocol, tools, level, noted):
    body, notes = sent(agents(RESPONSES, reasoning={"effort": effort}, tools=tools), protocol)
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    found = body.get("reasoning_effort") or body.get("output_config", {}).get("effort") or thinking.get("thinkingLevel")
    assert (found, "effort" in notes) == (level, noted)


@pytest.mark.parametrize(
    ("request_", "protocol", "named"),
    [
        (agents(RESPONSES, tools=[{"type": "web_search"}]), CHAT, 'built-in tool "web_search"'),
        (agents(GEMINI, tools=[{"google_search": {}}]), ANTHROPIC, 'built-in tool "googleSearch"'),
        (agents(CHAT, messages=[{"role": "user", "content": [{"type": "input_audio"}]}]), GEMINI, "input_audio"),
        (agents(CHAT, response_format={"type": "json_object"}), ANTHROPIC, "JSON mode"),
        (agents(ANTHROPIC, mcp_servers=[{"name": "x"}]), RESPONSES, "mcp_servers"),
        (agents(CHAT, n=2), CHAT, "n: 2"),
        (agents(RESPONSES, background=True), RESPONSES, "background"),
    ],
)
def test_a_feature_that_cannot_be_sent_is_an_error_that_names_it(request_, protocol, named):
    with pytest.raises(Rejected, match=named):
        sent(request_, protocol)


def test_an_agents_schemas_are_fitted_to_the_target():
    loose = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}
    request = agents(GEMINI, generationConfig={"responseJsonSchema": loose})
    body, notes = sent(request, RESPONSES)
    assert body["text"]["format"]["strict"] is False and "not sent as strict" in notes
    body, notes = sent(request, ANTHROPIC)
    assert (
        body["output_config"]["format"]["schema"]["properties"] == {"n": {"type": "integer"}} and "no bounds" in notes
    )
    tools = [
        {**FUNCTION, "name": name, "parameters": closed(n=schema), "strict": True}
        for name, schema in (("a", {"minimum": 0}), ("b", {}))
    ]
    body, notes = sent(agents(RESPONSES, tools=tools), ANTHROPIC)
    assert [tool.get("strict") for tool in body["tools"]] == [None, True] and 'tool "a" is not sent as strict' in notes


def test_a_forced_call_wins_over_params():
    tools = tuple(ToolSpec(name, "", {}) for name in "abc")
    forced = Request("", tools, [User("Hi")], controls=Controls("required", ("a",)))
    assert sent(forced, RESPONSES, tool_choice="none")[0]["tool_choice"] == {"type": "function", "name": "a"}
    body, _ = sent(Request("", tools, [User("Hi")], controls=Controls("required", ("a", "c"))), ANTHROPIC)
    assert (body["tool_choice"], [tool["name"] for tool in body["tools"]]) == ({"type": "any"}, ["a", "c"])


def test_an_output_schema_joins_the_params_beside_it():
    request = Request("", (), [User("Hi")], output_schema=closed())
    assert set(sent(request, ANTHROPIC, output_config={"effort": "low"})[0]["output_config"]) == {"effort", "format"}
    assert set(sent(request, RESPONSES, text={"verbosity": "low"})[0]["text"]) == {"verbosity", "format"}


OPENAI = (RESPONSES, CHAT)


@pytest.mark.parametrize(
    ("schema", "refusing", "words"),
    [
        (closed(a={"type": "string"}), (), ""),
        (closed(a={"type": "object"}), (*OPENAI, ANTHROPIC), "at a, an object needs additionalProperties: false"),
        ({**closed(a={}), "required": []}, OPENAI, '"a" must be required'),
        (closed(a={"type": "array", "items": {"maximum": 1}}), (ANTHROPIC,), '"maximum" is not taken'),
        (closed(maximum={"type": "string"}), (), ""),
        (closed(a={"format": "uri"}), OPENAI, '"uri"'),
        (closed(a={"pattern": "(?!x)"}), (*OPENAI, ANTHROPIC), "look ahead"),
        (closed(a={"pattern": r"(a)\1"}), (ANTHROPIC,), "backreference"),
        (closed(a={"pattern": r"\\b\d"}), (), ""),
        (closed(a={"oneOf": []}), (*OPENAI, ANTHROPIC), '"oneOf"'),
        (closed(a={"format": "regex"}), (*OPENAI, ANTHROPIC), '"regex"'),
        (closed(a={"minItems": 1}), (), ""),
        (closed(a={"minItems": 2}), (ANTHROPIC,), "at most 1"),
        (closed(a={"enum": [[1]]}), (ANTHROPIC,), "may not hold an object"),
        (closed(a={"$ref": "other.json"}), (ANTHROPIC,), "out of the schema"),
        (closed(a={"type": "string", "anyOf": [{}]}), (ANTHROPIC,), "may not stand beside"),
        (closed(a={"allOf": [{"type": "string"}, {"anyOf": []}]}), (*OPENAI, ANTHROPIC), '"allOf"'),
        (closed(a={"$ref": "#"}), (ANTHROPIC,), "refer to itself"),
        ({**closed(), "$defs": {"A": closed(b={"$ref": "#/$defs/A"})}}, (ANTHROPIC,), "refer to itself"),
    ],
)
def test_a_schema_is_checked_against_each_vendors_limits(schema, refusing, words):
    for protocol in FORMATS:
        as_tool, _ = review(target(protocol), [ToolSpec("t", "", schema, strict=True)])
        as_output, _ = review(target(protocol), [], output_schemas={"case-1": schema})
        assert bool(as_tool) == bool(as_output) == (protocol in refusing)
        assert all(words in problem for problem in as_tool + as_output) and all("case-1" in each for each in as_output)
        assert not review(target(protocol), [ToolSpec("t", "", schema)])[0]


@pytest.mark.parametrize(
    ("model", "most"),
    [
        ("claude-haiku-4-5-20251001", 20),
        ("us.anthropic.claude-opus-5", 20),
        ("claude-fable-5-2", 20),
        ("claude-sonnet-5-6", 256),
        ("claude-opus-6", 256),
    ],
)
def test_the_number_of_strict_tools_depends_on_the_model(model, most):
    claude = Target(name="p:m", provider="p", protocol=ANTHROPIC, model=model)
    tools = [ToolSpec(f"t{number}", "", closed(), strict=True) for number in range(most + 1)]
    assert not review(claude, tools[:most])[0] and f"{most + 1} strict tools" in review(claude, tools)[0][0]


def test_an_agents_output_schema_keeps_its_alternatives_on_anthropic():
    schema = closed(a={"oneOf": [{"type": "string", "format": "regex"}, {"type": "array", "minItems": 2}]})
    body, _ = sent(agents(GEMINI, generationConfig={"responseJsonSchema": schema}), ANTHROPIC)
    assert body["output_config"]["format"]["schema"] == closed(a={"anyOf": [{"type": "string"}, {"type": "array"}]})


def test_a_tool_search_crosses_as_text_and_its_deferred_tools_are_offered():
    found = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "read"}]}
    search = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "search", "input": {}}]}
    messages = [*HELLO, search, {"role": "user", "content": [found]}]
    request = agents(ANTHROPIC, messages=messages, tools=[{"name": "read", "input_schema": {}, "defer_loading": True}])
    body, _ = sent(request, RESPONSES)
    assert (body["input"][-1]["output"], body["tools"][0]["name"]) == ("The tool read is now available.", "read")
    assert sent(request, ANTHROPIC)[0]["messages"] == messages


def test_keywords_that_are_not_enforced_get_a_note():
    problems, notes = review(target(GEMINI), [], output_schemas={"c": closed(a={"pattern": "x"})})
    assert not problems and 'does not enforce "pattern"' in notes[-1]


@pytest.mark.parametrize("protocol", FORMATS)
def test_a_dotted_name_is_respelled_and_restored_without_meeting_another(protocol):
    tools = tuple(ToolSpec(name, "", {}) for name in ("a.b", "a_b", "c.d"))
    reply = Assistant(calls=tuple(Call(tool.name, {}) for tool in tools))
    body, _ = sent(Request("", tools, [User("Hi"), reply, *[ToolResult("ok")] * 3]), protocol)
    heard = FORMATS[protocol].read_request(body).request
    offered = [tool.name for tool in heard.tools]
    assert offered == [call.name for call in heard.messages[1].calls] and len(set(offered)) == 3
    assert offered[1:] == ["a_b", "c.d" if protocol == GEMINI else "c_d"]
    assert [call.name for call in tool_names.restored(heard.messages[1], tools).calls] == ["a.b", "a_b", "c.d"]
    assert ('tool "c.d" is sent as "c_d"' in review(target(protocol), tools)[1]) == (protocol != GEMINI)


def test_openais_own_words_cross_between_its_two_protocols_alone():
    request = agents(RESPONSES, text={"verbosity": "low"}, service_tier="flex")
    body, notes = sent(request, CHAT)
    assert (body["verbosity"], body["service_tier"], notes) == ("low", "flex", "")
    body, notes = sent(request, ANTHROPIC)
    assert "service_tier" not in body and "verbosity" in notes and "service_tier" in notes


def test_a_prompt_alone_crosses_as_the_users_message():
    request = agents(CHAT, messages=[{"role": "system", "content": "Hello"}])
    body, _ = sent(request, ANTHROPIC)
    assert body["messages"] == HELLO and "system" not in body


def test_a_lowered_limit_leaves_room_for_an_agents_thinking_budget():
    request = agents(ANTHROPIC, thinking=BUDGETED, max_tokens=4000)
    assert prepare(target(ANTHROPIC)).least_for(request) > 1024 > prepare(target(GEMINI)).least_for(request)


def test_an_image_in_a_tool_result_stays_there_or_crosses_in_the_next_message():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
    calls = [{"type": "tool_use", "id": each, "name": "look", "input": {}} for each in "ab"]
    results = [{"type": "tool_result", "tool_use_id": each, "content": [image]} for each in "ab"]
    messages = [*HELLO, {"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    request = agents(ANTHROPIC, messages=messages)
    assert sent(request, ANTHROPIC)[0]["messages"] == messages
    for protocol in (RESPONSES, CHAT, GEMINI):
        body, notes = sent(request, protocol)
        heard = FORMATS[protocol].read_request(body).request.messages
        assert [type(each) for each in heard] == [User, Assistant, ToolResult, ToolResult, User]
        assert [each.data for each in heard[-1].attachments] == [b"png"] * 2 and "tool results" in notes


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        (
            RESPONSES,
            {
                "input": [
                    {"type": "function_call", "call_id": "a", "name": "look"},
                    {
                        "type": "function_call_output",
                        "call_id": "a",
                        "output": [{"type": "input_image", "image_url": "data:image/png;base64,cG5n"}],
                    },
                ]
            },
        ),
        (
            GEMINI,
            {
                "contents": [
                    {"role": "model", "parts": [{"functionCall": {"name": "look"}}]},
                    {
                        "parts": [
                            {
                                "functionResponse": {
                                    "name": "look",
                                    "parts": [{"inline_data": {"mime_type": "image/png", "data": "cG5n"}}],
                                }
                            }
                        ]
                    },
                ]
            },
        ),
    ],
)
def test_other_protocols_images_in_tool_results_cross_too(protocol, fields):
    assert sent(agents(protocol, **fields), ANTHROPIC)[0]["messages"][-1]["content"][0]["source"]["data"] == "cG5n"
    assert FORMATS[protocol].read_request(fields).lost == ("an image or a PDF in a tool result",)


def test_params_do_not_replace_an_output_schema_or_strictness_unseen():
    json_mode = target(CHAT, response_format={"type": "json_object"})
    assert "output_schema" in review(json_mode, [], output_schemas={"c": closed()})[0][0]
    assert not review(json_mode, [])[0]
    forced = target(GEMINI, tool_config={"functionCallingConfig": {"mode": "AUTO"}})
    assert "strict tools" in review(forced, [ToolSpec("t", "", closed(), strict=True)])[1][-1]
    assert "strict tools" not in str(review(forced, [ToolSpec("t", "", closed())]))
