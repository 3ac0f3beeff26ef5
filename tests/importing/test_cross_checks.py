"""A conversation that is read from a trace agrees with the rest of that trace, or is skipped with a true reason."""

import json
import sqlite3
from contextlib import closing

import pytest

from evalmatrix.importing.reading import ReasonCounts, read_logs
from evalmatrix.transcript import Assistant

QUESTION, ANSWER = "What is out on L-7?", "One atlas."
ASKED = [{"role": "system", "content": "You run a desk."}, {"role": "user", "content": QUESTION}]
CALLS = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "loan_read", "arguments": "{}"}}]}
TOOL = {"type": "TOOL", "name": "loan_read", "input": {}, "output": "atlas"}


def model(asked, answered, **more):
    return {"type": "GENERATION", "input": asked, "output": answered} | more


def trace(*steps, question=QUESTION, answer=ANSWER):
    root = {"id": "root", "type": "SPAN", "traceId": "t", "startTime": "0", "input": question, "output": answer}
    place = {"traceId": "t", "parentObservationId": "root"}
    return [root, *(place | {"id": f"s{n}", "startTime": str(n)} | step for n, step in enumerate(steps, 1))]


def read(tmp_path, observations):
    (path := tmp_path / "log.json").write_text(json.dumps({"observations": observations}))
    skipped = ReasonCounts()
    with closing(sqlite3.connect("")) as database:
        logs = list(read_logs([path], database, skipped))
    return logs, [reason for reason, _, _ in skipped]


FIRST = model(ASKED, "I will look.")
STUB = {"content": "role"}
MISREAD = {
    "stubs for input": (trace(FIRST, model(STUB, CALLS), TOOL, model(STUB, ANSWER)), "request is not in a known form"),
    "no input": (trace(FIRST, model(None, ANSWER), answer=None), "request is not in a known form"),
    "a placeholder for input": (trace(FIRST, model("(continued)", ANSWER)), "does not hold the user's words"),
    "a masked question": (trace(model("<REDACTED>", ANSWER)), "does not hold the user's words"),
    "a result passed on as text": (
        trace(model(ASKED, CALLS), TOOL, model("Result: atlas", ANSWER), question=None),
        "does not go on with that conversation",
    ),
    "no answer anywhere": (trace(model(ASKED, CALLS), TOOL, model(None, None), answer=None), "final answer is missing"),
    "data for an answer": (trace(model(ASKED, CALLS), TOOL, model(None, None), answer={"ok": 1}), "answer is missing"),
    "two blank calls": (trace(model(ASKED, CALLS), model(None, None), model(None, None)), "final answer is missing"),
    "a failed last call": (
        trace(model(ASKED, CALLS), TOOL, model(None, None, level="ERROR")),
        "last model call failed",
    ),
    "a tool that either of two may have called": (
        trace(TOOL, model(ASKED, ANSWER), model("Name this chat.", "Atlases")),
        "not known which one made them",
    ),
    "requests alone": (trace(model(ASKED, None), answer=None), "both a request and a reply"),
    "no content": (trace(model(None, None), answer=None), "check that the tracer captures content"),
}


@pytest.mark.parametrize("name", MISREAD)
def test_a_trace_that_would_be_misread_is_skipped(tmp_path, name):
    observations, why = MISREAD[name]
    logs, [reason] = read(tmp_path, observations)
    assert logs == []
    assert why in reason


@pytest.mark.parametrize("asked", [None, [*ASKED, CALLS, {"role": "tool", "tool_call_id": "a", "content": "atlas"}]])
def test_an_answer_that_the_last_model_call_lacks_is_taken_from_the_span_around_it(tmp_path, asked):
    [log], _ = read(tmp_path, trace(model(ASKED, CALLS), TOOL, model(asked, None)))
    assert (log.users, log.call_count, log.messages[-1]) == ([QUESTION], 1, Assistant(ANSWER))


OTHER_AGENT = [{"role": "system", "content": "You lend atlases."}, {"role": "user", "content": f"Asked: {QUESTION}"}]
SOUND = {
    "a chain": (trace(model(ASKED, "loans of L-7"), model("Answer from the loans of L-7", ANSWER)), 2),
    "a hand-off": (trace(model(ASKED, CALLS), TOOL, model(OTHER_AGENT, ANSWER)), 2),
    "a tool that asks a model": (trace(model(ASKED, CALLS), TOOL, model("Sum up", "x", parentObservationId="s2")), 2),
    "a tool whose result is the answer": (trace(model(ASKED, CALLS), TOOL, answer="atlas"), 1),
    "an answer that the application changes": (trace(model(ASKED, ANSWER), answer=f"{ANSWER} Bye!"), 1),
    "one call recorded twice": (trace(model(ASKED, ANSWER), model(None, None)), 1),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_trace_is_kept(tmp_path, name):
    observations, conversations = SOUND[name]
    logs, reasons = read(tmp_path, observations)
    assert (len(logs), reasons) == (conversations, [])


def test_a_log_that_ends_on_a_call_is_said_to_have_no_answer(em):
    said = em("import", em.write("log.json", json.dumps(trace(model(ASKED, CALLS), TOOL))), exits=0).stdout
    assert "Left out 1 time: a final answer" in said


def test_a_model_call_that_cannot_be_read_is_counted(tmp_path):
    [log], _ = read(tmp_path, trace(model(STUB, "Safe."), model(ASKED, ANSWER)))
    assert log.dropped == ["a model call whose request is missing, or not in a known form"]
