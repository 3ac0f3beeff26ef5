"""Settings that a model refuses are changed, once for the target, and the agent is told what to change."""

import asyncio

import pytest

from evalmatrix.errors import Rejected
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.rates import Rates
from evalmatrix.providers.target import Limits
from evalmatrix.run.judge import judge_request
from evalmatrix.wire import FORMATS
from providers.loopback import PROTOCOLS, TOOL, Server, after, ask, error, limit_of, many, play, reply

RESPONSES, CHAT, ANTHROPIC, GEMINI = PROTOCOLS
MESSAGES = [{"role": "user", "content": "Hello"}]
FUNCTION = {"type": "function", "name": "lookup", "parameters": {"type": "object"}}
CLAUDES_TOOL = {"name": "lookup", "input_schema": {"type": "object"}}
JUDGES = judge_request("Grade it.", TOOL, {"said": "Hello"}, 60)


def agents(protocol, **fields):
    history = {RESPONSES: "input", GEMINI: "contents"}.get(protocol, "messages")
    return FORMATS[protocol].read_request({"model": "theirs", history: MESSAGES, **fields}).request


def refusing(protocol, *rules):
    """Each rule is some text, and the words of the 400 for a body that holds it."""

    def answer(seen):
        for text, words in rules:
            if text in str(seen.body):
                return error(400, words)
        return reply(protocol, "Hi")

    return Server(answer)


EFFORTS = "Unsupported value: 'none' is not supported with this model. Supported values are: 'low', 'high'."
EXTRA_TEMPERATURE = ("temperature", "temperature: Extra inputs are not permitted")
NO_TEMPERATURE = ("temperature", "Unsupported parameter: 'temperature' is not supported with this model.")


@pytest.mark.parametrize(
    ("request_", "protocol", "rules", "advice", "kept"),
    [
        (agents(CHAT, temperature=0, top_p=1), RESPONSES, [NO_TEMPERATURE], ["stop sending temperature"], "top_p"),
        (agents(CHAT, temperature=0), ANTHROPIC, [EXTRA_TEMPERATURE], ["stop sending temperature"], ""),
        (
            agents(RESPONSES, reasoning={"effort": "none", "summary": "auto"}, temperature=0),
            RESPONSES,
            [("'none'", EFFORTS), NO_TEMPERATURE],
            ['send reasoning.effort "low" in place of "none"', "stop sending temperature"],
            "summary",
        ),
        (
            agents(RESPONSES, reasoning={"effort": "high"}),
            RESPONSES,
            [("effort", "Unsupported parameter: 'reasoning.effort' is not supported with this model.")],
            ['stop sending reasoning.effort "high"'],
            "",
        ),
        (
            agents(CHAT, reasoning_effort="max"),
            GEMINI,
            [("XHIGH", "Thinking level XHIGH is not supported for this model")],
            ['send generationConfig.thinkingConfig.thinkingLevel "HIGH" in place of "XHIGH"'],
            "",
        ),
        (
            agents(CHAT, frequency_penalty=1, presence_penalty=1, seed=1),
            GEMINI,
            [("Penalty", "Penalty is not enabled for this model")],
            ["stop sending generationConfig.presencePenalty", "stop sending generationConfig.frequencyPenalty"],
            "seed",
        ),
        (
            agents(ANTHROPIC, max_tokens=128000),
            ANTHROPIC,
            [("128000", "max_tokens: 128000 > 64000, which is the maximum for claude-haiku-4-5-20251001")],
            ["lower max_tokens to 64000"],
            "64000",
        ),
        (
            agents(ANTHROPIC, max_tokens=128000),
            GEMINI,
            [("128000", "It has a maxOutputTokens of 128000 but the range is from 1 (inclusive) to 65537 (exclusive)")],
            ["lower generationConfig.maxOutputTokens to 65536"],
            "65536",
        ),
        (
            agents(CHAT, max_tokens=50),
            CHAT,
            [("max_tokens", "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")],
            ["send max_completion_tokens in place of max_tokens"],
            "'max_completion_tokens': 50",
        ),
        (
            agents(RESPONSES, tools=[FUNCTION], tool_choice="required", parallel_tool_calls=False),
            ANTHROPIC,
            [("'any'", 'tool_choice: type "tool" and "any" are not supported for this model.')],
            ["stop forcing a tool call with tool_choice"],
            "disable_parallel_tool_use",
        ),
        (
            agents(ANTHROPIC, tools=[CLAUDES_TOOL | {"strict": True, "eager_input_streaming": True}]),
            ANTHROPIC,
            [("eager", "tools.0.custom.eager_input_streaming: Extra inputs are not permitted")],
            ["stop sending eager_input_streaming in tools"],
            "strict",
        ),
        (
            agents(
                ANTHROPIC,
                messages=[*MESSAGES, {"role": "system", "content": "Be brief.", "output_config": {"effort": "low"}}],
                thinking={"type": "adaptive"},
                context_management={"edits": [{"type": "clear_thinking_20251015"}]},
            ),
            ANTHROPIC,
            [
                ("output_config", "messages.1.output_config: Extra inputs are not permitted"),
                ("adaptive", "adaptive thinking is not supported on this model"),
                ("clear_", "`clear_thinking_20251015` strategy requires `thinking` to be enabled or adaptive"),
            ],
            [
                "move system messages into the system prompt",
                'stop sending thinking "adaptive"',
                "stop sending context_management",
            ],
            "Be brief.",
        ),
        (agents(CHAT), RESPONSES, [("store", "Unknown field: store")], [], ""),
    ],
)
def test_a_refused_setting_is_changed_and_remembered(request_, protocol, rules, advice, kept):
    async def twice(client, _):
        return await client.ask(request_), await client.ask(request_)

    server = refusing(protocol, *rules)
    first, second = play(server, protocol, twice)
    assert list(first.changes) == list(second.changes) == advice
    assert second.retries == 0 and kept in str(server.seen[-1].body)


def test_the_field_may_be_named_beside_the_message():
    server = Server(lambda seen: error(400, "Not supported.", param="seed") if "seed" in seen.body else reply(CHAT))
    assert ask(server, CHAT, agents(CHAT, seed=1)).changes == ("stop sending seed",)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_judge_whose_forced_choice_is_refused_is_asked_with_a_free_one(protocol):
    field = "toolConfig" if protocol == GEMINI else "tool_choice"
    words = "Function calling mode ANY is not enabled" if protocol == GEMINI else "tool_choice is not supported"
    server = refusing(protocol, (field, words))
    replies = play(server, protocol, lambda client, _: many(client, 30, JUDGES))
    assert {(each.text, each.changes) for each in replies} == {("Hi", ())}
    assert len(server.seen) == 31 and "lookup" in str(server.seen[-1].body)


def test_a_forced_choice_gives_way_to_a_thinking_budget_in_params():
    server = refusing(ANTHROPIC, ("tool_choice", "Thinking may not be enabled when tool_choice forces tool use."))
    ask(server, ANTHROPIC, JUDGES, params={"thinking": {"type": "enabled", "budget_tokens": 1024}})
    assert "thinking" in server.seen[-1].body


def test_a_slow_refusal_is_learnt_once_by_many_calls():
    def answer(seen):
        return after(0.05, error(400, NO_TEMPERATURE[1]) if "temperature" in seen.body else reply(CHAT))(seen)

    server = Server(answer)
    request = agents(CHAT, temperature=0)
    replies = play(server, CHAT, lambda client, _: many(client, 200, request), provider_limits=Limits(200))
    assert len(server.seen) == 201 and {each.changes for each in replies} == {("stop sending temperature",)}


def test_calls_that_are_queued_behind_a_refusal_wait_for_what_it_teaches(monkeypatch):
    monkeypatch.setattr("evalmatrix.providers.refusals.HEAD_START", 0)
    server = refusing(CHAT, NO_TEMPERATURE)
    request = agents(CHAT, temperature=0)
    replies = play(server, CHAT, lambda client, _: many(client, 100, request), provider_limits=Limits(1))
    assert {each.changes for each in replies} == {("stop sending temperature",)}
    assert sum("temperature" in seen.body for seen in server.seen) == 1


def test_a_search_that_fails_lets_the_others_go_on():
    async def scenario(client, _):
        bad = agents(CHAT, user="u", messages=[{"role": "user", "content": "Bad"}])
        return await asyncio.gather(many(client, 1, bad), many(client, 20))

    server = refusing(CHAT, ("Bad", "The last user message is malformed"))
    (refused,), others = play(server, CHAT, scenario, provider_limits=Limits(1))
    assert isinstance(refused, Rejected) and {each.text for each in others} == {"Hi"}


def test_a_server_that_refuses_only_a_named_choice_is_still_sent_required():
    async def scenario(client, _):
        await client.ask(JUDGES)
        return await client.ask(agents(CHAT, tools=[FUNCTION], tool_choice="required"))

    server = refusing(CHAT, ("'tool_choice': {", "tool_choice must be a string"))
    assert play(server, CHAT, scenario).changes == () and server.seen[-1].body["tool_choice"] == "required"


def test_what_a_judge_teaches_leaves_the_choice_in_params_alone():
    async def scenario(client, _):
        await client.ask(JUDGES)
        return await client.ask(agents(CHAT, tools=[FUNCTION], tool_choice={"type": "function", "name": "lookup"}))

    server = refusing(CHAT, ("'tool_choice': {", "tool_choice must be a string"))
    play(server, CHAT, scenario, params={"tool_choice": "auto"})
    assert server.seen[-1].body["tool_choice"] == "auto"


def test_a_first_call_that_hangs_holds_the_others_only_briefly(monkeypatch):
    async def scenario(client, _):
        first = asyncio.create_task(client.ask(JUDGES))
        await asyncio.sleep(0)
        second = await client.ask(JUDGES)
        first.cancel()
        return second

    monkeypatch.setattr("evalmatrix.providers.refusals.HEAD_START", 0.05)
    assert play(Server(after(60, reply(CHAT)), reply(CHAT, "Hi")), CHAT, scenario).text == "Hi"


def test_a_change_that_does_not_help_is_not_kept():
    async def scenario(client, _):
        with pytest.raises(Rejected, match="last user message"):
            await client.ask(agents(CHAT, user="u", messages=[{"role": "user", "content": "Bad"}]))
        return await client.ask(agents(CHAT, user="u"))

    server = refusing(CHAT, ("Bad", "The last user message is malformed"))
    assert play(server, CHAT, scenario).changes == () and server.seen[-1].body["user"] == "u"


def test_only_the_change_that_helped_is_kept():
    server = refusing(CHAT, ("seed", "This user may not set a seed"))
    assert ask(server, CHAT, agents(CHAT, user="u", seed=1)).changes == ("stop sending seed",)
    assert server.seen[-1].body["user"] == "u"


def test_another_effort_than_the_refused_one_is_sent_as_it_is():
    async def scenario(client, _):
        await client.ask(agents(CHAT, reasoning_effort="none"))
        return await client.ask(agents(CHAT, reasoning_effort="high"))

    server = refusing(CHAT, ("'none'", EFFORTS))
    assert play(server, CHAT, scenario).changes == () and server.seen[-1].body["reasoning_effort"] == "high"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"tools": [FUNCTION], "tool_choice": "none"}, "tool_choice"),
        ({"max_tokens": 50}, "max_tokens"),
    ],
)
def test_what_says_what_is_asked_is_never_left_out(fields, named):
    server = refusing(CHAT, (named, f"{named} is not supported"))
    with pytest.raises(Rejected, match=named):
        ask(server, CHAT, agents(CHAT, **fields))
    assert len(server.seen) == 1


def test_a_cut_at_a_limit_that_we_lowered_is_not_the_models_failure():
    def answer(seen):
        if limit_of(seen) > 8192:
            return error(400, "max_tokens must be at most 8,192")
        return reply(CHAT, cut=True, tokens=(10, 8192))

    with pytest.raises(Rejected, match="cut at the output limit of 8,192"):
        ask(Server(answer), CHAT, agents(CHAT, max_tokens=64000), max_cost=5, price=Rates(input=1, output=1))


@pytest.mark.parametrize(
    ("protocol", "params", "rule"),
    [
        (CHAT, "temperature: 0", NO_TEMPERATURE),
        (ANTHROPIC, "temperature: 0", EXTRA_TEMPERATURE),
        (RESPONSES, "reasoning_effort: none", ("'none'", EFFORTS)),
        (ANTHROPIC, "max_output_tokens: 99000", ("99000", "max_tokens: 99000 > 64000")),
        (GEMINI, "generation_config: {presence_penalty: 1}", ("Penalty", "Penalty is not enabled for this model")),
    ],
)
def test_params_are_never_changed_and_the_error_names_their_line(tmp_path, protocol, params, rule):
    (tmp_path / "providers").mkdir()
    text = f"protocol: {protocol}\nparams:\n  seed: 1\nmodels:\n  m:\n    params:\n      {params}\n"
    (tmp_path / "providers/p.yaml").write_text(text)
    (written,) = resolve_targets(["p:m"], tmp_path)
    server = refusing(protocol, rule)
    with pytest.raises(Rejected, match=r"under params, at \S*providers/p\.yaml:7:"):
        ask(server, protocol, params=written.params, param_places=written.param_places)
    assert len(server.seen) == 1


def test_thinking_that_a_handoff_has_unbound_is_dropped_by_the_vendor():
    def answer(seen):
        drops = seen.body.get("thinking", {}).get("block_binding") == {"prefix_mismatch_behavior": "drop_block"}
        if drops and seen.headers["anthropic-beta"] == "other,thinking-binding-controls-2026-08-01":
            return reply(ANTHROPIC)
        return error(400, "Invalid `signature` in `thinking` block. Set `thinking.block_binding` to drop it.")

    got = ask(Server(answer), ANTHROPIC, agents(RESPONSES), headers={"Anthropic-Beta": "other"})
    assert "drop_block" in got.changes[0]


def test_our_cache_marks_are_left_out_where_they_are_refused():
    server = refusing(ANTHROPIC, ("cache_control", "system.0.cache_control: Extra inputs are not permitted"))
    assert ask(server, ANTHROPIC, agents(CHAT, tools=[FUNCTION]), prompt_cache=True).changes == ()
    assert len(server.seen) == 2


@pytest.mark.parametrize("protocol", [RESPONSES, CHAT])
@pytest.mark.parametrize("field", ["prompt_cache_breakpoint", "prompt_cache_options"])
def test_an_older_openai_model_is_asked_without_our_cache_marks(protocol, field):
    server = refusing(protocol, (field, f"{field} is not supported on this model"))
    request = judge_request("Grade it. " * 500, TOOL, {}, 60)
    replies = play(server, protocol, lambda client, _: many(client, 10, request), prompt_cache=True)
    assert {each.text for each in replies} == {"Hi"} and len(server.seen) == 11
