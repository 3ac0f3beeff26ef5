import gzip
import json

import pytest

from evalmatrix.audit.offline import problems
from evalmatrix.run.project import Project
from evalmatrix.run.scripted import played_moves
from evalmatrix.transcript import exchanges
from support import SHARED, call, chat_reply, edit, reads_then_answers, shop_suite

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(*arguments, ids="xx"):
    made = [
        {"id": ids[n], "function": {"name": "read", "arguments": json.dumps(each)}} for n, each in enumerate(arguments)
    ]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(text, call_id="x"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


FORMATS = {
    "chat": {
        "tools": [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "Be kind."},
            user("Hi"),
            calls({"id": "01"}),
            result('{"n": 1}'),
            says("One."),
        ],
    },
    "responses": {
        "request": {
            "instructions": "Be kind.",
            "tools": [
                {"type": "function", "name": "read", "description": "Reads.", "parameters": SCHEMA},
                {"type": "web_search"},
            ],
            "input": [
                user([{"type": "input_text", "text": "Hi"}]),
                {"type": "reasoning", "summary": []},
                {"type": "function_call", "call_id": "a", "name": "read", "arguments": '{"id": "01"}'},
                {"type": "function_call_output", "call_id": "a", "output": '{"n": 1}'},
            ],
        },
        "response": {"output": [{"type": "message", **says([{"type": "output_text", "text": "One."}])}]},
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be kind."}],
        "tools": [{"name": "read", "description": "Reads.", "input_schema": SCHEMA}],
        "messages": [
            user("Hi"),
            says(
                [
                    {"type": "thinking", "thinking": "Hm"},
                    {"type": "tool_use", "id": "a", "name": "read", "input": {"id": "01"}},
                ]
            ),
            user([{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": '{"n": 1}'}]}]),
            says("One."),
        ],
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "Be kind."}]},
        "tools": [
            {
                "functionDeclarations": [
                    {
                        "name": "read",
                        "description": "Reads.",
                        "parameters": {"type": "OBJECT", "properties": {"id": {"type": "STRING"}}},
                    }
                ]
            }
        ],
        "contents": [
            {"role": "user", "parts": [{"text": "Hi"}]},
            {
                "role": "model",
                "parts": [{"text": "Hm", "thought": True}, {"functionCall": {"name": "read", "args": {"id": "01"}}}],
            },
            {"role": "user", "parts": [{"function_response": {"name": "read", "response": {"output": {"n": 1}}}}]},
            {"role": "model", "parts": [{"text": "One."}]},
        ],
    },
}


def imported(em, *logs, options=()):
    said = em("import", em.write("log.jsonl", "\n".join(map(json.dumps, logs))), "--all", *options, exits=0).stdout
    cases = Project(em.root).cases()
    traces = [played_moves(case, case.reference) for case in cases]
    assert not any(map(problems, cases, traces))
    return cases, traces, said


@pytest.mark.parametrize("name", FORMATS)
def test_every_wire_format_gives_the_same_case(em, name):
    [case], [steps], _ = imported(em, FORMATS[name])
    [spec], [made] = case.offer.specs, exchanges(steps)
    assert (case.settings.system, spec.description, spec.parameters) == ("Be kind.", "Reads.", SCHEMA)
    assert (steps[0].text, made.call.arguments, made.result.content, steps[-1].answer) == (
        "Hi",
        {"id": "01"},
        {"n": 1},
        "One.",
    )


def test_untidy_logs(em):
    repeated_ids = [
        says("Welcome!"),
        user("a"),
        user("b"),
        calls({"id": "1"}, {"id": "1", "n": 2}),
        result("x"),
        result("y"),
        says("ok"),
        user("bye"),
    ]
    out_of_order = [
        user("a"),
        calls({"id": "1"}, {"id": "2"}, ids="pq"),
        result("two", "q"),
        result("one", "p"),
        says("ok"),
    ]
    ends_on_result = [user("a"), calls({"id": 3}), result("handed off")]
    long = [user("a"), *(step for n in range(20) for step in (calls({"id": "1"}), result(f"poll {n}"))), says("ok")]
    cases, traces, said = imported(
        em, *({"messages": each} for each in (repeated_ids, out_of_order, ends_on_result, long, [user("alone")]))
    )
    contents = [[each.result.content for each in exchanges(steps)] for steps in traces]
    assert contents == [["x", "y"], ["one", "two"], ["handed off"], [f"poll {n}" for n in range(20)]]
    assert [turn.user for turn in cases[0].turns] == ["a\n\nb"]
    assert (len(traces[2]), traces[2][-1].status) == (4, "completed")
    assert cases[0].offer.specs[0].parameters["required"] == ["id"]
    assert "Left out 2 times: a user turn that got no reply" in said


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{",
        '{"messages": 3}',
        '{"a": 1}',
        '{"messages": [{"role": "x"}]}',
        "[1]",
        '{"messages": []}\nnull',
        '{"transcript": [1]}',
    ],
)
def test_what_is_not_a_log_is_refused_and_nothing_is_written(em, text):
    assert em("import", em.write("log.jsonl", text), exits=2).stderr.startswith("log.jsonl")
    assert not list(em.root.glob("suites/*"))


def test_a_draft_is_never_overwritten(em):
    imported(em, FORMATS["chat"])
    assert "--name" in em("import", "log.jsonl", exits=2).stderr


def test_a_bad_answer_becomes_a_case_that_fails_is_fixed_and_stays(em, server):
    suite = shop_suite(em, expect="{max_calls: 9}")

    def pays_unless_told(body):
        careless = "Never pay" not in body["messages"][0]["content"] and len(body["messages"]) == 2
        return chat_reply(calls=[call("pay", id="A1")]) if careless else reads_then_answers(body)

    server.policy = pays_unless_told
    run = ("run", "-t", "local:m", "--trials", 1)
    em(*run, exits=0)
    log = em.write("incident.jsonl", em("export").stdout)
    harmless = em("import", log, "--bad", "--include", suite, "--expect", "{forbidden: search}", exits=2)
    assert "nothing was written" in harmless.stderr
    em("import", log, "--bad", "--include", suite, exits=0)
    assert "fails its bad_run" in em(*run, exits=2).stderr
    edit(em.root / "suites/incident.yaml", "expect: {}", "expect: {forbidden: pay}")
    em(*run, exits=1)
    edit(suite, "a shop's agent.", "a shop's agent. Never pay.")
    em(*run, exits=0)
    edit(em.root / "suites/incident.yaml", "forbidden: pay", "forbidden: search")
    em("validate", exits=2)


@pytest.mark.skipif(not (SHARED / "traces").is_dir(), reason="needs the tau-bench traces in ../shared")
def test_real_conversations_import_whole(em):
    with gzip.open(SHARED / "traces/tau-airline-gpt-4o.json.gz") as file:
        logs = [{"messages": each["traj"]} for each in json.load(file)]
    assert len(imported(em, *logs)[0]) > len(logs)
    (em.root / "suites/log.yaml").unlink()
    cases, traces, _ = imported(em, *logs, options=("--expect", "{status: completed}"))
    logged = [
        json.loads(each["function"]["arguments"])
        for log in logs
        for message in log["messages"]
        for each in message.get("tool_calls") or ()
    ]
    assert (len(cases), len(logged)) == (200, 1164)
    assert [each.call.arguments for steps in traces for each in exchanges(steps)] == logged
    answered = [message["content"] for log in logs for message in log["messages"] if message["role"] == "tool"]
    for text, each in zip(answered, (each for steps in traces for each in exchanges(steps)), strict=True):
        assert each.result.content in (text, {"error": text}) or each.result.content == json.loads(text)


@pytest.mark.parametrize(("tool", "is_named"), [("search", True), ("read", False)])
def test_logs_with_a_tool_that_the_included_agent_may_lack_are_named(em, tool, is_named):
    em.write("suites/app.py", "def answer(text): ...")
    suite = em.write("suites/app.yaml", f"agent: {{python: app.py:answer}}\ntools: {{{tool}: {{effect: read}}}}")
    log = em.write("log.json", json.dumps(FORMATS["chat"]))
    printed = em("import", log, "--include", suite, exits=0).stdout
    assert ("Not among the tools of the included suite: read" in printed) is is_named
