"""`output_schema`, strict tools, a case's own tools, prompt variants, and the refusal of bad conversations."""

import json

import pytest

from evalmatrix.errors import InputError
from evalmatrix.providers.config import SIMULATED_PROVIDERS
from evalmatrix.run.project import Project
from support import SHOP, call, chat_reply, edit, shop_case, trial_of

SCHEMA = {
    "type": "object",
    "properties": {"total": {"type": "number"}},
    "required": ["total"],
    "additionalProperties": False,
}
SHAPED = f"output_schema: {json.dumps(SCHEMA)}"
TOTAL = f"""cases: [{{id: a, user: Total, {SHAPED}, reference: [{{say: '{{"total": 3}}'}}]}}]"""
SILENT = "expect: {exact_calls: []}"


def prompts_sent(server):
    return {body["messages"][-1]["content"]: body["messages"][0]["content"] for body in server.requests}


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ('{"total": "3"}', "total"),
        ('{"total": 3, "more": 1}', "more"),
        ("{}", "required"),
        ("null", "object"),
        ("It is 3.", "JSON"),
        ('{"total": NaN}', "JSON"),
        ('```json\n{"total": 3}\n```', "fence"),
    ],
)
def test_an_answer_that_breaks_the_schema_fails(tmp_path, answer, complaint):
    [problem] = trial_of(tmp_path, SHAPED, answer).problems
    assert problem.check == "output_schema" and complaint in problem.text


def test_every_turns_answer_must_fit_the_schema(tmp_path):
    good = '{"total": 3}'
    assert trial_of(tmp_path, f"turns: [A, B], {SHAPED}", good, call("read", id="A1"), good).verdict == "pass"
    assert trial_of(tmp_path, f"turns: [A, B], {SHAPED}", "Three.", good).verdict == "fail"


def test_a_turn_ending_tool_is_no_way_round_the_schema(tmp_path):
    assert trial_of(tmp_path, f"{SHAPED}, expect: {{status: done}}", call("finish", outcome="done")).verdict == "pass"
    assert trial_of(tmp_path, SHAPED, call("finish", outcome="done", text="Three.")).verdict == "fail"


def test_the_schema_and_strict_reach_the_wire(em, server):
    em.write("suites/tools.json", json.dumps([{"name": "add", "parameters": SCHEMA, "strict": True}]))
    em.write("suites/a.yaml", f"tools_from: tools.json\n{TOTAL}")
    server.policy = lambda body: chat_reply('{"total": 3}')
    em("run", "-t", "local:m", "--trials", 1, exits=0)
    [body] = server.requests
    assert body["response_format"]["json_schema"]["schema"] == SCHEMA
    assert body["tools"][0]["function"]["strict"] is True


@pytest.mark.parametrize("provider", SIMULATED_PROVIDERS)
def test_the_schema_passes_each_vendors_rules_and_an_edit_makes_a_replay_stale(em, provider):
    suite = em.write("suites/a.yaml", TOTAL)
    em("run", "-t", f"{provider}:careful", "--trials", 1, exits=0)
    edit(suite, '"number"', '"integer"')
    em("run", "--replay", "latest", exits=3)


def test_a_schema_past_a_vendors_limits_is_refused_before_spending(em):
    em.write("suites/a.yaml", TOTAL.replace(json.dumps(SCHEMA), "{type: array, items: {type: number}}"))
    assert "output_schema" in em("run", "-t", "sim-openai:careful", exits=2).stderr
    assert not (em.root / "results").exists()


def test_a_cases_schema_replaces_the_default_one_whole(em):
    em.write("suites/a.yaml", "defaults: {output_schema: {type: object, properties: {other: {}}}}\n" + TOTAL)
    assert Project(em.root).cases()[0].settings.output_schema == SCHEMA


def test_a_cases_own_tools_are_offered_to_it_alone(em, server):
    own = "tools: {track: {effect: write, fixtures: {returns: here}}, read: {description: Changed.}}"
    em.write(
        "suites/a.yaml",
        f"{SHOP}cases:\n  - {{id: a, user: A, {own}, expect: {{effects: {{track: 1}}}}}}\n  - {{id: b, user: B, {SILENT}}}",
    )
    server.policy = lambda body: chat_reply("Ok.", [call("track")] if body["messages"][-1]["content"] == "A" else [])
    em("run", "-t", "local:m", "--trials", 1, exits=0)
    offered = {body["messages"][1]["content"]: [tool["function"] for tool in body["tools"]] for body in server.requests}
    assert [tool["name"] for tool in offered["A"]] == [*(tool["name"] for tool in offered["B"]), "track"]
    assert offered["A"][0]["description"] == "Changed." != offered["B"][0].get("description")


@pytest.fixture
def two_suites(em, server):
    em.write("prompts/terse.md", "Be terse.")
    em.write(
        "suites/support.yaml",
        f"""
        system: Be kind.
        prompts: {{terse: prompts/terse.md}}
        cases: [{{id: a, user: support, {SILENT}}}, {{id: b, user: own, system: My own., {SILENT}}}]
        """,
    )
    em.write("suites/classifier.yaml", f"system: Classify.\ncases: [{{id: c, user: classifier, {SILENT}}}]")
    entries = "terse: {prompt: terse}, typo: {prompt: trese}, old: {system_file: prompts/terse.md}, "
    edit(em.root / "providers/local.yaml", "models: {", "models: {" + entries)
    server.policy = lambda body: chat_reply("Ok.")


def test_a_variant_replaces_only_the_prompt_that_it_is_a_variant_of(em, server, two_suites):
    output = em("run", "-t", "local:terse", "--trials", 1, exits=0).stdout
    assert prompts_sent(server) == {"support": "Be terse.", "own": "My own.", "classifier": "Classify."}
    assert "kept the prompt of 2 cases" in " ".join(output.split())


def test_a_variant_that_no_suite_has_is_refused(em, two_suites):
    assert 'did you mean "terse"' in em("run", "-t", "local:typo", exits=2).stderr


def test_system_file_is_refused_where_the_suites_prompts_differ(em, server, two_suites):
    error = em("run", "-t", "local:old", exits=2).stderr
    assert all(words in error for words in ("suites/classifier.yaml", "suites/support.yaml", "prompts:", "prompt:"))
    assert not server.requests
    em("run", "suites/classifier.yaml", "-t", "local:old", "--trials", 1, exits=0)
    assert prompts_sent(server) == {"classifier": "Be terse."}


def test_an_edited_variant_is_seen_by_comparison_replay_and_resume(em, server, two_suites):
    em("run", "-t", "local:terse", "--trials", 1, exits=0)
    [run] = (em.root / "results/runs").glob("2*")
    em.write("prompts/terse.md", "Be very terse.")
    em("run", "--replay", run.name, exits=3)
    assert [trial["case"] for trial in em.export() if trial["verdict"] == "error"] == ["a"]
    server.requests.clear()
    em("run", "--resume", run.name, exits=0)
    assert prompts_sent(server) == {"support": "Be very terse."}
    em("baseline", "save", run.name, exits=0)
    em.write("prompts/terse.md", "Be short.")
    assert "the system prompt, in 1 case" in " ".join(
        em("run", "-t", "local:terse", "--trials", 1, "--verbose").stdout.split()
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("user_goal: Pay", "set user_target"),
        ("replies: [{when: '(', say: x}]", "not a regular expression"),
        ("replies: [{when: x}]", '"say" is missing'),
        ("replies: [{say: x, approve: comit}]", 'did you mean "commit"'),
        ("replies: [{say: x, expect: {calls: raed}}]", 'did you mean "read"'),
        ("history: [{user: a}, {call: search}]", "has no result"),
        ("history: [{user: a}, {call: search, returns: 1}]", "ends on a call"),
        ("history: [{call: search, returns: 1}, {say: b}]", "before the user has spoken"),
        ("history: [{user: a}, {call: [search, pay], returns: 1}, {say: b}]", "list of 2 results"),
        ("history: [{user: a}, {call: serch, returns: 1}, {say: b}]", 'did you mean "search"'),
        ("history: [{user: a, say: b}]", "an entry of its own"),
        ("history: [{returns: 1}]", "needs its `call`"),
        ("attachments: gone.png", "there is no file"),
        ("attachments: 'https://example.com/a.png'", "not an address"),
        ("output_schema: {type: text}", "not a valid JSON Schema"),
        ("output_schema: {total: number}", "the JSON Schema itself"),
        ("output_schema: {type: json_schema, json_schema: {}}", "the JSON Schema itself"),
        ("prompts: {terse: gone.md}", "there is no file"),
        ("tools: {mine: {efect: write}}", 'did you mean "effect"'),
        ("reference: [{user: a}, {say: b}]", "for a case with user_goal"),
        ("user_goal: G, user_target: 'a:b', reference: [{say: b}, {user: c}]", "always answers"),
    ],
)
def test_a_bad_conversation_is_refused_at_its_line(tmp_path, keys, message):
    with pytest.raises(InputError) as raised:
        shop_case(tmp_path, f"user: Hi, {keys}, {SILENT}")
    [problem] = raised.value.problems
    assert f"suite.yaml:{SHOP.count(chr(10)) + 2}:" in problem and message in problem


def test_a_twin_takes_its_originals_schema_and_own_tools(em):
    original = f"{{id: a, user: A, {SHAPED}, tools: {{mine: {{effect: write}}}}, expect: {{effects: {{mine: 0}}}}}}"
    em.write("suites/a.yaml", f"cases: [{original}, {{id: b, user: B, same_as: a}}]")
    twin = Project(em.root).cases()[1]
    assert (twin.settings.output_schema, list(twin.offer.tools)) == (SCHEMA, ["mine"])


def test_an_open_schema_is_refused_unless_it_is_sent_as_a_guide_and_is_checked_all_the_same(em, server):
    suite = em.write("suites/a.yaml", TOTAL.replace(', "additionalProperties": false', ""))
    server.policy = lambda body: chat_reply("{}")
    assert "strict_output: false" in em("run", "-t", "local:m", exits=2).stderr
    edit(suite, "id: a,", "id: a, strict_output: false,")
    em("run", "-t", "local:m", "--trials", 1, exits=1)
    assert server.requests[0]["response_format"]["json_schema"]["strict"] is False
    em("run", "-t", "sim-anthropic:careful", exits=2)
