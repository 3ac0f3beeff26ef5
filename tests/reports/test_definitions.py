"""A run stores each prompt and tool definition once, and every trial can tell its own."""

import pytest

import support
from evalmatrix.store.runs import Store
from support import edit

PROMPT = "You are a shop's agent."
CONTACT = """
system: 'Greet the caller. On file: {"email": "dana@other.example"}. She is Dana Quill, 555-0100.'
tools:
  customer:
    description: Looks up Dana Quill.
    parameters: {type: object, properties: {name: {type: string}}}
    fixtures: [{returns: {name: Dana Quill}}]
cases:
  - id: greets
    description: Dana Quill calls.
    user: Hello.
    expect: {answer_includes: Dana Quill}
    reference: [{call: customer}, {say: "Hello, Dana Quill."}]
"""


def stored_text(em):
    return "".join(path.read_text("utf-8") for path in (em.root / "results").rglob("*.json*"))


def latest_trials(em):
    return list(Store(em.root).open().trials())


def test_each_is_stored_once(em, server):
    support.shop_suite(em, 3)
    em("run", "-t", "local:m", "--trials", 2, exits=0)
    assert (stored_text(em).count(PROMPT), stored_text(em).count('"depth"')) == (1, 1)
    asked = [tool["function"]["name"] for tool in server.requests[0]["tools"]]
    for trial in latest_trials(em):
        assert (trial.sent.prompts, [tool.name for tool in trial.sent.tools]) == ((PROMPT,), asked)


@pytest.mark.parametrize("command", [["rescore"], ["run", "--replay", "latest"], ["run", "--resume", "latest"]])
def test_a_trial_keeps_its_prompt_and_takes_todays_checks(em, server, command):
    suite = support.shop_suite(em)
    em("run", "-t", "local:m", "--trials", 1, exits=0)
    edit(suite, "answer_includes: shipped", "forbidden: pay")
    em(*command, exits=0)
    (trial,) = latest_trials(em)
    assert (trial.sent.prompts, [check.key for check in trial.criteria.checks]) == ((PROMPT,), ["calls", "forbidden"])


def test_merged_shards_keep_them(em, server):
    support.shop_suite(em, 2)
    for number in (1, 2):
        em("run", "-t", "local:m", "--trials", 1, "--shard", f"{number}/2")
    em("merge", *Store(em.root).ids(), exits=0)
    assert [trial.sent.prompts for trial in latest_trials(em)] == [(PROMPT,), (PROMPT,)]


def test_they_are_redacted_also_after_a_rescore(em):
    em.write("evalmatrix.yaml", "redact: {fields: [name, email], patterns: ['555-\\d+']}")
    em.write("suites/contact.yaml", CONTACT)
    em("run", "-t", "sim-openai:careful", "--trials", 1, exits=0)
    em("rescore", exits=0)
    em("baseline", "save", exits=0)
    for private in ("Dana", "dana@", "555-0100"):
        assert private not in stored_text(em)
    (trial,) = latest_trials(em)
    assert trial.sent.prompts[0].startswith("Greet the caller.")
    assert trial.sent.tools[0].parameters["properties"] == {"name": {"type": "string"}}


def test_a_damaged_file_is_named(em, server):
    support.shop_suite(em)
    em("run", "-t", "local:m", "--trials", 1, exits=0)
    path = Store(em.root).open().folder / "definitions.jsonl"
    edit(path, PROMPT, '"')
    assert "definitions.jsonl: is damaged" in em("show", "c0", exits=2).stderr
    path.unlink()
    em("show", "c0", exits=0)
