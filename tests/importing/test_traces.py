"""One conversation, written as each tracing tool and framework writes it."""

import copy
import csv
import gzip
import io
import json
import random
import tracemalloc

import pytest

from evalmatrix.run.project import Project
from evalmatrix.run.scripted import played_moves
from evalmatrix.transcript import exchanges
from support import SHARED

SYSTEM, QUESTION, ANSWER = "Be kind.", "When is L7 due?", "On Friday."
ARGUMENTS, RESULT = {"card": "L7"}, {"due": "Friday"}
SCHEMA = {"type": "object", "properties": {"card": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "loan_read", "description": "Reads.", "parameters": SCHEMA}}
J = json.dumps

CALL = {"id": "c1", "type": "function", "function": {"name": "loan_read", "arguments": J(ARGUMENTS)}}
CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": J(RESULT)},
    {"role": "assistant", "content": ANSWER},
]
GENAI = [
    {"role": "system", "parts": [{"type": "text", "content": SYSTEM}]},
    {"role": "user", "parts": [{"type": "text", "content": QUESTION}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "loan_read", "arguments": ARGUMENTS}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": RESULT}]},
    {"role": "assistant", "parts": [{"type": "reasoning", "content": "Hm"}, {"type": "text", "content": ANSWER}]},
]
LANGCHAIN = [
    {"type": "system", "content": SYSTEM},
    {"type": "human", "content": QUESTION},
    {"type": "ai", "content": [], "tool_calls": [{"name": "loan_read", "args": ARGUMENTS, "id": "c1"}]},
    {"type": "tool", "content": J(RESULT), "tool_call_id": "c1", "status": "success"},
    {"type": "ai", "content": [{"type": "text", "text": ANSWER}]},
]
CLASSES = {"system": "SystemMessage", "human": "HumanMessage", "ai": "AIMessageChunk", "tool": "ToolMessage"}
DUMPED = [{"lc": 1, "type": "constructor", "id": ["langchain", CLASSES[m["type"]]], "kwargs": m} for m in LANGCHAIN]
NAMED = {"toolCallId": "c1", "toolName": "loan_read"}
VERCEL = [
    *CHAT[:2],
    {"role": "assistant", "content": [{"type": "tool-call", **NAMED, "input": ARGUMENTS}]},
    {"role": "tool", "content": [{"type": "tool-result", **NAMED, "output": {"type": "json", "value": RESULT}}]},
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
]
UI_CALL = {"type": "tool-loan_read", "toolCallId": "c1", "state": "output-available", "input": ARGUMENTS}
INVOCATION = {"state": "result", **NAMED, "args": ARGUMENTS, "result": RESULT}
ANTHROPIC_CALL = {"type": "tool_use", "id": "c1", "name": "loan_read", "input": ARGUMENTS}
ANTHROPIC_RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": J(RESULT)}
GEMINI = [
    {"role": "user", "parts": [{"text": QUESTION}]},
    {"role": "model", "parts": [{"text": None, "function_call": {"name": "loan_read", "args": ARGUMENTS}}]},
    {"role": "user", "parts": [{"function_response": {"name": "loan_read", "response": RESULT}}]},
]
RESPONSES_CALL = {"type": "function_call", "call_id": "c1", "name": "loan_read", "arguments": J(ARGUMENTS)}


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in pairs for key, leaf in flat(f"{prefix}.{name}", item).items()}


def pairs(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def otlp(*spans, trace="t1"):
    """Each span is its attributes, with any `events` among them. They are listed newest first."""
    written = []
    for number, span in enumerate(spans):
        attributes = {key: value for key, value in span.items() if key != "events"}
        events = [{"name": name, "attributes": pairs(fields)} for name, fields in span.get("events", ())]
        ids = {"traceId": trace, "spanId": f"{trace}-{number}", "startTimeUnixNano": str(999 + number)}
        written.append(ids | {"name": "chat", "attributes": pairs(attributes), "events": events})
    return {"resourceSpans": [{"scopeSpans": [{"spans": written[::-1]}]}]}


def two_calls(make, messages):
    """The two model calls of the conversation."""
    return [make(messages[:2], messages[2]), make(messages[:4], messages[4])]


def genai(asked, answered):
    return {"gen_ai.operation.name": "chat", "gen_ai.input.messages": J(asked), "gen_ai.output.messages": J([answered])}


def openllmetry(asked, answered):
    def flattened(message):
        calls = [{"id": call["id"], **call["function"]} for call in message.get("tool_calls", ())]
        return message | {"tool_calls": calls}

    prompt = flat("gen_ai.prompt", list(map(flattened, asked)))
    return {"llm.request.type": "chat"} | prompt | flat("gen_ai.completion", [flattened(answered)])


def openinference(asked, answered):
    def wrapped(message):
        return {"message": message | {"tool_calls": [{"tool_call": call} for call in message.get("tool_calls", ())]}}

    messages = flat("llm.input_messages", list(map(wrapped, asked))) | flat("llm.output_messages", [wrapped(answered)])
    return {"openinference.span.kind": "LLM", "llm.tools.0.tool.json_schema": J(TOOL)} | messages


def events(asked, answered):
    each = [(f"gen_ai.{message['role']}.message", {"gen_ai.event.content": J(message)}) for message in asked]
    return {"gen_ai.operation.name": "chat", "events": [*each, ("gen_ai.choice", {"message": J(answered)})]}


def strands():
    asked = [("gen_ai.system.message", {"content": J([{"text": SYSTEM}])})]
    asked += [("gen_ai.user.message", {"content": J([{"text": QUESTION}])})]
    use = J([{"toolUse": {"toolUseId": "c1", "name": "loan_read", "input": ARGUMENTS}}])
    result = J([{"toolResult": {"toolUseId": "c1", "status": "success", "content": [{"json": RESULT}]}}])
    later = [("gen_ai.assistant.message", {"content": use}), ("gen_ai.tool.message", {"content": result})]
    return otlp(
        {"gen_ai.operation.name": "chat", "events": [*asked, ("gen_ai.choice", {"message": use})]},
        {
            "gen_ai.operation.name": "chat",
            "events": [*asked, *later, ("gen_ai.choice", {"message": J([{"text": ANSWER}])})],
        },
    )


def log_records():
    def record(name, body):
        body = {"kvlistValue": {"values": pairs({k: v if isinstance(v, str) else J(v) for k, v in body.items() if v})}}
        return {"traceId": "t1", "spanId": "t1-0", "eventName": name, "body": body}

    records = [record(f"gen_ai.{message['role']}.message", message) for message in CHAT[:4]]
    records.append(record("gen_ai.choice", {"message": CHAT[4]}))
    return otlp({"gen_ai.operation.name": "chat"}) | {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def jaeger(*spans):
    written = [
        {"traceID": "t", "spanID": str(n), "startTime": n, "tags": [{"key": k, "value": v} for k, v in span.items()]}
        for n, span in enumerate(spans)
    ]
    return {"data": [{"traceID": "t", "spans": written}], "total": 0}


def observations(*calls, trace="t", session=None):
    ids = {"type": "GENERATION", "trace_id": trace, "session_id": session}
    return [
        ids | {"id": f"{trace}{n}", "start_time": f"2026-01-01 {trace} 0{n}", "input": J(asked), "output": J(answered)}
        for n, (asked, answered) in enumerate(calls)
    ]


def llm_run(asked, answered):
    outputs = {"generations": [[{"text": "", "message": answered}]]}
    ids = {"id": str(len(asked)), "start_time": str(len(asked)), "parent_run_id": "root", "run_type": "llm"}
    return ids | {
        "inputs": {"messages": [asked]},
        "outputs": outputs,
        "extra": {"invocation_params": {"tools": [TOOL]}},
    }


def pair(asked, answered):
    return asked, answered


TOOL_SPAN = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "loan_read"}
TOOL_RUN = {"id": "tool", "run_type": "tool", "name": "loan_read", "parent_run_id": "root"}
SHAPES = {
    "genai messages": GENAI,
    "langchain model_dump": {"messages": LANGCHAIN},
    "langchain dumpd": DUMPED,
    "langchain messages_to_dict": [{"type": message["type"], "data": message} for message in LANGCHAIN],
    "vercel model messages": VERCEL,
    "vercel result": {"system": SYSTEM, "prompt": QUESTION, "response": {"messages": VERCEL[2:]}},
    "vercel ui messages": [
        *({"role": each["role"], "parts": [{"type": "text", "text": each["content"]}]} for each in CHAT[:2]),
        {"role": "assistant", "parts": [UI_CALL | {"output": RESULT}, {"type": "text", "text": ANSWER}]},
    ],
    "vercel 4": [*CHAT[:2], CHAT[4] | {"toolInvocations": [INVOCATION]}],
    "pydantic ai": [
        {"kind": "request", "instructions": SYSTEM, "parts": [{"part_kind": "user-prompt", "content": QUESTION}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "loan_read", "args": J(ARGUMENTS)}]},
        {"kind": "request", "instructions": SYSTEM, "parts": [{"part_kind": "tool-return", "content": RESULT}]},
        {"kind": "response", "parts": [{"part_kind": "text", "content": ANSWER}]},
    ],
    "vercel 4 with parts": [*CHAT[:2], {"role": "assistant", "parts": [{"type": "text", "text": ANSWER}], "toolInvocations": [INVOCATION]}],
    "vercel steps": {"messages": CHAT[:2], "output": {"text": ANSWER, "steps": [{}, {"response": {"messages": VERCEL[2:]}}]}},
    "langchain chunk": [*LANGCHAIN[:2], {"type": "AIMessageChunk", "content": "", "tool_call_chunks": LANGCHAIN[2]["tool_calls"]}, *LANGCHAIN[3:]],
    "otlp calls lost from a streamed reply": otlp(
        genai(GENAI[:2], {"role": "assistant", "content": "", "finish_reason": "tool_call"}), genai(GENAI[:4], GENAI[4])
    ),
    "request and response in one": {"messages": CHAT[:4], "choices": [{"message": CHAT[4]}]},
    "input and output": {"input": CHAT[:2], "output": CHAT[2:]},
    "otlp genai": otlp(*two_calls(genai, GENAI)),
    "otlp only the newest result": otlp(genai(GENAI[:2], GENAI[2]), genai(GENAI[3:4], GENAI[4])),
    "otlp another id for the result": otlp(
        genai(GENAI[:2], GENAI[2]), genai([GENAI[0], json.loads(J(GENAI[3]).replace("c1", "fc_1"))], GENAI[4])
    ),
    "otlp last call alone": otlp(genai(GENAI[:4], GENAI[4])),
    "otlp events": otlp(*two_calls(events, CHAT)),
    "otlp log records": log_records(),
    "otlp strands": strands(),
    "otlp openinference": otlp(*two_calls(openinference, CHAT)),
    "otlp calls only in tool spans": otlp(
        TOOL_SPAN | {"gen_ai.tool.call.arguments": J(ARGUMENTS), "gen_ai.tool.call.result": J(RESULT)},
        genai(GENAI[:2], GENAI[4]),
    ),
    "otlp vercel": otlp(
        {"ai.prompt.messages": J(VERCEL[:2]), "ai.response.toolCalls": J([NAMED | {"args": J(ARGUMENTS)}])},
        {"ai.prompt.messages": J(VERCEL[:4]), "ai.response.text": ANSWER},
    ),
    "jaeger openllmetry": jaeger(*two_calls(openllmetry, CHAT)),
    "jaeger openllmetry without earlier calls": jaeger(
        openllmetry(CHAT[:2], CHAT[2]), openllmetry([*CHAT[:2], {"role": "assistant"}, CHAT[3]], CHAT[4])
    ),
    "jaeger openllmetry anthropic": jaeger(
        openllmetry([*CHAT[:3], {"role": "user", "content": J([ANTHROPIC_RESULT])}], CHAT[4])
    ),
    "langfuse api page": {"data": observations(*two_calls(pair, CHAT)), "meta": {"page": 1}},
    "langfuse anthropic": observations(
        ({"system": SYSTEM, "messages": CHAT[1:2]}, [ANTHROPIC_CALL]),
        (
            [CHAT[1], {"role": "assistant", "content": [ANTHROPIC_CALL]}, {"role": "user", "content": [ANTHROPIC_RESULT]}],
            ANSWER,
        ),
    ),
    "langfuse previous_response_id": observations(
        (QUESTION, {"object": "response", "status": "completed", "instructions": SYSTEM, "output": [RESPONSES_CALL]}),
        ([{"type": "function_call_output", "call_id": "c1", "output": J(RESULT)}], CHAT[4]),
    ),
    "langfuse calls as content": observations(([*CHAT[:2], {"role": "tool", "content": [CALL]}, CHAT[3]], CHAT[4:])),
    "langfuse role named for the tool": observations(([*CHAT[:3], {"role": "loan_read", "content": J(RESULT)}], ANSWER)),
    "langfuse gemini that ran the tool": observations((
        {"contents": QUESTION, "config": {"system_instruction": SYSTEM}},
        {
            "candidates": [{"content": {"role": "model", "parts": [{"text": ANSWER, "function_call": None}]}, "finish_reason": "STOP"}],
            "automatic_function_calling_history": GEMINI,
        },
    )),
    "langfuse gemini in snake case": observations(
        ({"contents": GEMINI[:1], "config": {"system_instruction": SYSTEM}}, {"candidates": [{"content": GEMINI[1], "finish_reason": "STOP"}]}),
        (GEMINI[2:], ANSWER),
    ),
    "otlp printed objects beside messages": otlp(
        openinference(CHAT[:4], CHAT[4]) | {"input.value": J({"messages": ["ChatMessage()"] * 9}), "output.value": "x"}
    ),
    "a request that names its trace": {"type": "chat", "trace_id": "t", "messages": CHAT},
    "a page of requests": {"data": [{"messages": CHAT}]},
    "langfuse trace row": {"id": "t", "bookmarked": False, "input": J(J(LANGCHAIN[:2])), "output": {"messages": LANGCHAIN}},
    "langsmith tree": {"id": "root", "run_type": "chain", "child_runs": two_calls(llm_run, DUMPED)},
    "langsmith wrapped client": {"runs": [llm_run([], {}) | {"inputs": {"messages": CHAT[:4]}, "outputs": {"choices": [{"message": CHAT[4]}]}}]},
    "langsmith root alone": [
        {"operation": "post", "id": "root", "run_type": "chain", "inputs": {"messages": LANGCHAIN[:2]}},
        {"operation": "patch", "id": "root", "outputs": {"messages": LANGCHAIN}},
    ],
    "langsmith traceable": [
        TOOL_RUN | {"inputs": {"input": str(ARGUMENTS)}, "outputs": {"output": RESULT}},
        {"id": "root", "run_type": "chain", "inputs": {"system": SYSTEM, "input": QUESTION}, "outputs": {"output": ANSWER}},
    ],
}  # fmt: skip


def lines(*records):
    return "".join(J(record) + "\n" for record in records)


def imported(em, text, *options, name="log.json"):
    said = em("import", em.write(name, text), *options, exits=0).stdout
    return Project(em.root).cases(), said


def assert_is_the_conversation(case):
    steps = played_moves(case, case.reference)
    made = [(each.call.name, each.call.arguments, each.result.content) for each in exchanges(steps)]
    assert (case.settings.system, steps[0].text, steps[-1].answer) == (SYSTEM, QUESTION, ANSWER)
    assert made == [("loan_read", ARGUMENTS, RESULT)]
    assert case.expect.judge[0].rubric.endswith(ANSWER)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_case(em, shape):
    [case], said = imported(em, J(SHAPES[shape], indent=1))
    assert_is_the_conversation(case)
    assert "Left out" not in said
    assert "Skipped" not in said


def test_the_rows_of_traces_may_be_mixed_over_files_of_any_kind(em):
    first, second = observations(*two_calls(pair, CHAT))
    third, fourth = observations(*two_calls(pair, CHAT), trace="u")
    table = io.StringIO()
    writer = csv.DictWriter(table, list(first))
    writer.writeheader()
    writer.writerows([fourth, first])
    em.write("export/a.csv", table.getvalue())
    (em.root / "export/b.jsonl.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + lines(second, third).encode()))
    em("import", "export", exits=0)
    one, other = Project(em.root).cases()
    assert_is_the_conversation(one)
    assert_is_the_conversation(other)


def test_the_traces_of_a_session_are_one_conversation_and_a_side_call_is_another(em):
    why = {"role": "user", "content": "Why?"}
    guard = ([{"role": "system", "content": "Is it rude?"}, CHAT[1]], "No.")
    rows = observations(([*CHAT, why], "It is the rule."), trace="u", session="s")
    rows += observations(two_calls(pair, CHAT)[0], guard, two_calls(pair, CHAT)[1], session="s")
    (main, side), _ = imported(em, lines(*rows), "--last-turn")
    assert (main.history[0].text, main.turns[0].user) == (QUESTION, "Why?")
    assert (side.settings.system, side.expect.writes) == ("Is it rude?", [])


def test_a_failed_tool_stays_failed(em):
    [case], _ = imported(em, J([*LANGCHAIN[:3], LANGCHAIN[3] | {"status": "error", "content": "Down"}, LANGCHAIN[4]]))
    [made] = exchanges(played_moves(case, case.reference))
    assert (made.result.is_error, made.result.content) == (True, {"error": "Down"})


CUT_CALL = CALL | {"function": {"name": "loan_read", "arguments": '{"card": "L'}}
LOSES_CALLS = {
    "unknown part": [GENAI[1], {"role": "assistant", "parts": [{"type": "tool_request", "name": "x"}]}, GENAI[4]],
    "unknown block": [CHAT[1], {"role": "assistant", "content": [{"type": "toolCall", "name": "x"}]}, CHAT[4]],
    "untyped block": [CHAT[1], {"role": "model", "content": [{"toolRequest": {"name": "x"}}]}, CHAT[4]],
    "unknown key": [CHAT[1], {"role": "assistant", "content": "", "tool_requests": [{"name": "x"}]}, CHAT[4]],
    "cut arguments": [CHAT[1], {"role": "assistant", "tool_calls": [CUT_CALL]}, *CHAT[3:]],
    "cut list of calls": [CHAT[1], {"role": "assistant", "content": "Hm", "tool_calls": J([CALL])[:30]}],
    "results alone": [CHAT[1], *CHAT[3:]],
    "no arguments in the tool's span": otlp(TOOL_SPAN, genai(GENAI[:2], GENAI[4])),
    "no content": otlp({"gen_ai.operation.name": "chat"}, TOOL_SPAN),
    "cut output": otlp(genai(GENAI[:2], GENAI[2]) | {"gen_ai.output.messages": J([GENAI[2]])[:90]}),
    "cut input": otlp(genai(GENAI[:4], GENAI[4]) | {"gen_ai.input.messages": J(GENAI[:4])[:260]}),
    "printed reply": {"messages": CHAT[:2], "output": f"content='' tool_calls={LANGCHAIN[2]['tool_calls']}"},
    "printed calls": [LANGCHAIN[1], LANGCHAIN[4] | {"tool_calls": str(LANGCHAIN[2]["tool_calls"])}],
    "only the reason to stop": otlp(genai(GENAI[:2], GENAI[4] | {"finish_reason": "tool_call"})),
    "calls beside parts": [GENAI[1], GENAI[4] | {"tool_calls": [CALL]}],
    "bare call": {"messages": CHAT[:2], "output": {"name": "loan_read", "arguments": ARGUMENTS}},
    "unknown wrapping": {"messages": CHAT[:2], "output": {"result": CHAT[2]}},
    "chunks of a stream": {"messages": CHAT[:2], "response": [{"choices": [{"delta": CHAT[2]}]}]},
    "unknown key in a response": {"messages": CHAT[:2], "choices": [{"message": CHAT[4] | {"toolCalls": [CALL]}}]},
    "custom tool": {"input": QUESTION, "response": {"object": "response", "output": [{"type": "custom_tool_call"}]}},
    "agent executor": {"input": QUESTION, "output": ANSWER, "intermediate_steps": [[{"tool": "loan_read"}, RESULT]]},
}


@pytest.mark.parametrize("name", LOSES_CALLS)
def test_a_log_whose_calls_cannot_be_read_is_skipped_with_one_reason(em, name):
    bad = [json.loads(J(LOSES_CALLS[name]).replace("t1", f"t{n}")) for n in range(3)]
    assert "3 logs cannot be imported" in em("import", em.write("bad.jsonl", lines(*bad)), exits=2).stderr
    [case], said = imported(em, lines(CHAT, *bad), name="log.jsonl")
    assert_is_the_conversation(case)
    assert said.count("Skipped") == 1
    assert "Skipped 3 logs (first at log.jsonl:2): " in said


def test_a_trace_that_shows_only_question_and_answer_does_not_claim_that_no_tool_ran(em):
    [case], _ = imported(em, J({"id": "t", "bookmarked": False, "input": QUESTION, "output": ANSWER}))
    assert case.expect.checks() == ["judge"]


SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
BUILT_IN_USES = {
    "responses": {"object": "response", "output": [{"type": "web_search_call"}, SAID]},
    "responses image": {"object": "response", "output": [{"type": "image_generation_call"}, SAID]},
    "responses items": [{"type": "mcp_call", "name": "x", "arguments": "{}"}, SAID],
    "anthropic": {"stop_reason": "end_turn", "content": [{"type": "server_tool_use", "name": "web_search"}, {"type": "text", "text": ANSWER}]},
    "gemini code": {"candidates": [{"content": {"parts": [{"executableCode": {"code": "1"}}, {"text": ANSWER}]}}]},
    "gemini search": {"candidates": [{"content": {"parts": [{"text": ANSWER}]}, "groundingMetadata": {"webSearchQueries": ["x"]}}]},
}  # fmt: skip


@pytest.mark.parametrize("name", BUILT_IN_USES)
def test_a_built_in_tool_in_the_last_response_is_counted_and_no_call_is_ruled_out(em, name):
    [case], said = imported(em, J({"messages": CHAT[:2], "tools": [TOOL], "response": BUILT_IN_USES[name]}))
    assert "Left out 1 time: the use of a vendor's built-in tool" in said
    assert (case.expect.writes, case.reference[0].say) == (None, ANSWER)


def test_a_log_that_only_speaks_of_calls_still_rules_them_out(em):
    reply = {"role": "assistant", "content": J(CHAT[2]), "tool_calls": []}
    request = {"messages": CHAT[:2], "tools": [TOOL], "function_call": {"name": "x"}, "parallel_tool_calls": True}
    [case], _ = imported(em, J(request | {"choices": [{"message": reply, "finish_reason": "stop"}]}))
    assert case.expect.writes == []


def test_an_agents_question_and_answer_rule_out_no_call_and_that_is_said(em):
    [case], said = imported(em, J({"input": QUESTION, "output": ANSWER}))
    assert case.expect.writes is None
    assert "No write is expected or ruled out in 1 log" in said


def test_a_cut_line_or_character_costs_only_itself(em):
    text = lines(CHAT)[50:] + lines(CHAT).replace("kind.", "kind.\\ud83d") + lines(CHAT)[:50]
    [case], said = imported(em, text, name="log.jsonl")
    assert case.settings.system == "Be kind.?"
    assert "Skipped 2 logs (first at log.jsonl:1): the line is not valid JSON" in said


def spoilt(value, chance):
    if chance.random() < 0.03:
        return copy.deepcopy(chance.choice([None, 3, "", "x", "{", [], {}, [1], [[]], {"type": []}, True]))
    if isinstance(value, dict):
        return {key: spoilt(item, chance) for key, item in value.items()}
    if isinstance(value, list):
        return [spoilt(item, chance) for item in value]
    if isinstance(value, str) and value[:1] in ("[", "{"):
        try:
            return J(spoilt(json.loads(value), chance))
        except ValueError:
            return value
    return value


def test_no_spoilt_log_ends_in_a_python_error(em):
    chance = random.Random(7)
    records = [json.loads(J(spoilt(shape, chance))) for _ in range(25) for shape in SHAPES.values()]
    apart = [J(record).replace('"t1', f'"t{n}').replace('"root"', f'"r{n}"') for n, record in enumerate(records)]
    result = em("import", em.write("log.jsonl", "\n".join(apart)), exits=0)
    assert "Error" not in result.output


def conversation(number, *tools):
    messages = [{"role": "user", "content": f"Question {number}"}]
    for name in tools:
        messages += [{"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": "{}"}}]}, CHAT[3]]
    return {"messages": [*messages, CHAT[4]]}


TRAFFIC = [
    conversation(n, *tools) for n, tools in enumerate([("a",)] * 70 + [("a", "b")] * 20 + [("b",)] * 9 + [("c",)])
]


def sequences(cases):
    return ["".join(use.tool for use in case.expect.writes) for case in cases]


def test_many_logs_become_a_few_for_each_sequence_of_tools(em):
    cases, said = imported(em, lines(*TRAFFIC))
    assert sequences(cases) == ["a"] * 3 + ["ab"] * 3 + ["b"] * 3 + ["c"]
    assert "Kept 10 of 100 conversations, from 4 of 4 tool sequences. They cover 100% of the traffic" in said


def test_a_rare_sequence_is_kept_only_for_a_tool_that_no_other_has(em):
    cases, said = imported(em, lines(*TRAFFIC), "--groups", 2, "--per-group", 1)
    assert sequences(cases) == ["a", "ab", "c"]
    assert "They cover 91% of the traffic" in said


def test_the_same_question_is_kept_once_unless_all_are_asked_for(em):
    assert len(imported(em, lines(*TRAFFIC[:1] * 30))[0]) == 1
    assert len(imported(em, lines(*TRAFFIC[:1] * 30), "--all", "--name", "every")[0]) == 31


@pytest.mark.parametrize("form", ["lines", "list", "spans"])
def test_memory_does_not_grow_with_the_logs(em, form, monkeypatch):
    monkeypatch.setattr("evalmatrix.importing.records._CHUNK", 4096)

    def peak(count):
        logs = [conversation(f"{n} {'long ' * 400}", "a") for n in range(count)]
        if form == "spans":
            logs = [observations((log["messages"][:-1], ANSWER), trace=str(n))[0] for n, log in enumerate(logs)]
        path = em.write(
            f"log{count}.json", lines(*logs) if form == "lines" else J({"data": logs} if form == "spans" else logs)
        )
        tracemalloc.start()
        assert f"of {count} conversations" in em("import", path, exits=0).stdout
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(25)  # imports the modules
    assert peak(160) < peak(30) + 100_000


def test_the_last_turn_alone_has_the_rest_as_history(em):
    twice = {"role": "assistant", "tool_calls": [CALL, CALL | {"id": "c2"}]}
    earlier = [{"role": "user", "content": "Hi"}, twice, CHAT[3], CHAT[3] | {"tool_call_id": "c2"}, CHAT[4]]
    [case], _ = imported(em, J([CHAT[0], *earlier, *CHAT[1:]]), "--last-turn")
    assert_is_the_conversation(case)
    assert [type(message).__name__[0] for message in case.history] == list("UATTA")


def test_a_draft_fails_an_agent_that_repeats_a_write_or_does_nothing(em):
    talk = [CHAT[1], {"role": "assistant", "content": "Which of your loans do you mean?"}]
    (paying, _), _ = imported(em, lines(conversation(1, "get_order", "refund_order"), talk))
    assert [use.tool for use in paying.expect.writes] == ["refund_order"]
    em("audit", exits=0)


def test_a_strict_tool_stays_strict(em):
    strict = TOOL | {"function": TOOL["function"] | {"strict": True}}
    [case], _ = imported(em, J({"messages": CHAT, "tools": [strict]}))
    assert case.offer.specs[0].strict


EXPORTS = {
    "jaeger.json": ["helm_list_releases"],
    "otlp.json": ["helm_list_releases"],
    "langsmith.jsonl": ["get_database_schema", "execute_sql_query", "execute_sql_query"],
    "langfuse-google-adk.json": ["say_hello"],
    "langfuse-langgraph-python.json": ["Web-Search"],
    "langfuse-microsoft-agent.json": ["get_weather"],
    "langfuse-openai-agents.json": ["get_weather"],
    "langfuse-vercel-aisdk.json": ["getWeather"],
    "langfuse-pydantic-ai-tools.json": [
        *("get_pun_suggestion", "get_dad_joke_suggestion", "get_one_liner_suggestion", "final_result"),
    ],
}


@pytest.mark.skipif(not (SHARED / "traces/exports").is_dir(), reason="needs the real exports in ../shared")
def test_real_exports_import_with_their_calls_and_pass(em):
    for name, calls in EXPORTS.items():
        em("import", SHARED / "traces/exports" / name, exits=0)
        cases = Project(em.root).cases([em.root / "suites" / f"{name.partition('.')[0]}.yaml"])
        assert [use.tool for case in cases for move in case.reference for use in move.call] == calls
    em("run", "-t", "sim-openai:careful", "--trials", 1, exits=0)
    assert {trial["verdict"] for trial in em.export()} == {"pass"}
