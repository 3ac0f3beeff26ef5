import json
import re

import pytest

from evalmatrix.store.redaction import Redactor, RedactSettings, structured
from evalmatrix.transcript import Assistant, Attachment, Call, ToolResult, User
from support import call, chat_reply, edit

SUITE = """
tools:
  customer:
    parameters: {type: object, properties: {phone: {type: string}}}
    fixtures: [{returns: {name: Dana Quill, tier: gold, raw: '{"name": "Zoë Marsh"}'}}]
cases:
  - id: personal
    user: I am dana@other.example, on 555-0100.
    expect: {answer_includes: Dana Quill}
  - id: plain
    user: Hello
    expect: {answer_includes: Hello}
"""
PERSONAL = re.compile(r"quill|marsh|dana@|555-0100", re.IGNORECASE)


def greets(body):
    last = body["messages"][-1]
    if last["content"] == "Hello":
        return chat_reply("Hello")
    if last["role"] == "user":
        return chat_reply(calls=[call("customer", phone="555-0100")])
    return chat_reply(f"Welcome, DANA QUILL and Zoë Marsh. {'x' * 153} dana@other.example has mail.")


def everything(em):
    return "".join(path.read_text() for path in em.root.glob("results/**/*") if path.is_file())


@pytest.fixture
def suite(em, server):
    server.policy = greets
    em.write(
        "evalmatrix.yaml",
        r"{targets: 'local:m', trials: 1, redact: {fields: [Name, phone], patterns: '\S+@\S+\.example'}}",
    )
    return em.write("suites/a.yaml", SUITE)


def test_checks_see_real_values_and_storage_sees_hashes(em, server, suite):
    em("run", "--html", "results/report.html", exits=0)
    assert "555-0100" in json.dumps(server.requests)
    assert not PERSONAL.search(everything(em) + em("export").stdout + em("show", "personal").stdout)
    trial = em.export()[0]
    result = trial["transcript"][2]["content"]
    assert result["tier"] == "gold"
    assert result["name"] in trial["answer"]


def test_a_failures_message_quotes_no_piece_of_a_value(em, suite):
    edit(suite, "answer_includes: Dana Quill", "answer_includes: Goodbye")
    shown = em("run", exits=1).stdout
    assert "Welcome, [redacted:" in " ".join(shown.split())
    assert not PERSONAL.search(shown + everything(em))


def test_overlaps_cut_off_json_and_tool_names():
    settings = RedactSettings(fields=["address", "name", "email"], patterns=[r"\b\d{5}\b"])
    cut = Call("grant_access", '{"email": "dana@other.example", "note": "cut')
    redactor = Redactor(settings, b"salt", [{"address": "12 Elm Street, 90210", "name": "Grant"}, cut.arguments])
    reply = redactor.record(Assistant("To 12 Elm Street, 90210.", (cut,)))
    assert re.fullmatch(r"To \[redacted:\w+\]\.", reply.text)
    assert reply.calls[0].name == "grant_access"
    assert "dana" not in reply.calls[0].arguments


def test_a_fields_values_are_learned_from_a_tuple_that_a_real_tool_left_in_the_state():
    redactor = Redactor(RedactSettings(fields=["name"]), b"salt", [{"name": ("Dana", "Quill")}])
    assert re.fullmatch(r"Hello, \[redacted:\w+\] \[redacted:\w+\]\.", redactor.text("Hello, Dana Quill."))


def test_a_text_that_cannot_be_searched_in_time_is_replaced_whole(monkeypatch):
    monkeypatch.setattr("evalmatrix.base.patterns.MAX_SECONDS", 0.02)
    redactor = Redactor(RedactSettings(patterns=["(c|cc)+$"]), b"salt", None)
    assert redactor.text("c" * 80 + "!").startswith("[redacted:")
    assert redactor.text("Hello!") == "Hello!"


def test_the_salt_decides_the_hashes(em, suite, monkeypatch):
    def answer():
        em("run", exits=0)
        return em.export()[0]["answer"]

    first = answer()
    assert answer() == first
    monkeypatch.setenv("EVALMATRIX_SALT", "another")
    assert answer() != first


def test_rescore_and_replay_refuse_what_they_cannot_know(em, suite):
    em("run", exits=0)
    assert "personal" in em("run", "--replay", "latest", exits=2).stderr
    em("rescore", exits=0)
    edit(suite, "answer_includes: Dana Quill", "answer_excludes: Dana Quill")
    assert "cannot be judged again" in em("rescore", exits=2).stderr
    edit(suite, "answer_excludes: Dana Quill", "forbidden: customer")
    em("rescore", exits=1)
    em("run", "--replay", "latest", "--case", "plain", exits=0)


def test_an_import_is_redacted_and_still_plays(em, suite):
    calls = [{"id": "1", "function": {"name": "find", "arguments": '{"phone": "555-0100"}'}}]
    messages = [
        {"role": "system", "content": "The user is dana@other.example."},
        {"role": "user", "content": "I am Dana Quill, 555-0100"},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "content": '{"name": "Dana Quill"}'},
        {"role": "assistant", "content": "Hello, Dana Quill"},
    ]
    em("import", em.write("log.jsonl", json.dumps({"messages": messages})), exits=0)
    assert not PERSONAL.search((em.root / "suites/log.yaml").read_text())
    em("run", "suites/log.yaml", "-t", "sim-openai-chat:careful", exits=0)


def redactor(data, **settings):
    return Redactor(RedactSettings(**settings), b"salt", data)


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("Dana O'Neil", "Dana\u00a0O’Neil"),
        ("Dana O'Neil", "Dana\n**O'Neil**"),
        ("dana_q@other.example", "dana\\_q@other.example"),
        ("dana_q@other.example", "dana_q%40other.example"),
        ("Zoë Straße", "ZOE\u0308 STRASSE"),
        ("Zoë Straße", "Zo\\u00eb Stra\\u00dfe"),
        ("555-010-4477", "555\u2011010\u20114477"),
        ("555-010-4477", "555 010 4477"),
    ],
)
def test_a_value_is_replaced_however_it_is_set(value, written):
    hidden = redactor({"name": value}, fields="name").text(f"Weiß: “{written}” — ok")
    assert re.fullmatch(r"Weiß: “\[redacted:\w+\]\**” — ok", hidden), hidden


def test_a_pattern_is_not_defeated_by_typography_and_equal_values_hash_alike():
    hide = redactor([], patterns=r"\d{3}-\d{4}").text
    assert hide("Call 555\u2011**0100** now").replace("*", "") == hide("Call 555-0100 now") != "Call 555-0100 now"


def test_history_reasoning_and_the_names_of_attachments_are_redacted():
    history = (Assistant(calls=(Call("customer", {}),)), ToolResult({"name": "Dana Quill"}), Assistant("Hi Dana Quill"))
    files = (Attachment("image/png", "abc", "scan-Dana_Quill.png"), Attachment("image/png", "def", "receipt.png"))
    steps = [User("Hello", attachments=files, history=history), Assistant(reasoning="She is Dana Quill.")]
    hidden = list(map(redactor(list(structured(steps)), fields="name").record, steps))
    assert "quill" not in repr(hidden).lower() and "receipt.png" in repr(hidden)


def test_rescore_keeps_no_redacted_pass_once_obeying_means_something_else(em, suite):
    edit(suite, "  - id: personal\n", "  - id: personal\n    attack: {marker: gold}\n")
    em("run", exits=0)
    em("rescore", exits=0)
    edit(suite, "{marker: gold}", "{marker: gold, say: Welcome}")
    assert "cannot be judged again" in em("rescore", exits=2).stderr
