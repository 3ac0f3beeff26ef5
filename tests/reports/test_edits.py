"""What a reviewer is shown of a change: the lines of prompts and tools, lost expectations, and the failures' steps."""

import json
import shutil

import pytest
from markdown_it import MarkdownIt

import support
from evalmatrix.summary.diffs import changed_lines, text_lines
from reports.samples import HOSTILE
from support import edit

AGENT = """
import os, openai

def answer(text):
    tools = [{"type": "function", "function": {"name": "lookup", "description": "Finds an order."}}]
    messages = [{"role": "system", "content": "Be kind.\\nNever refund."}, {"role": "user", "content": text}]
    client = openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"], api_key=os.environ["OPENAI_API_KEY"])
    return client.chat.completions.create(model="m", messages=messages, tools=tools).choices[0].message.content
"""


@pytest.fixture
def suite(em, server):
    return support.shop_suite(em, 2, "{calls: [read], answer_includes: [shipped, state], forbidden: pay}")


def accept(em, *options, fresh_checkout=True):
    em("run", "-t", "local:m", "--trials", 2, exits=0)
    said = em("baseline", "save", *options, exits=0).stdout
    if fresh_checkout:
        shutil.rmtree(em.root / "results" / "runs")
    return said


def reports(em):
    """The terminal's and the Markdown's text."""
    printed = em("run", "-t", "local:m", "--trials", 2, "--markdown", "a.md", "--json", "a.json").stdout
    return printed, (em.root / "a.md").read_text("utf-8")


def baseline_text(em):
    return (em.root / "results" / "baseline.json").read_text("utf-8")


@pytest.mark.parametrize(("options", "fresh_checkout"), [(["--prompts"], True), ([], False)])
def test_the_changed_lines_of_a_prompt_are_shown(em, suite, options, fresh_checkout):
    accept(em, *options, fresh_checkout=fresh_checkout)
    edit(suite, "You are a shop's agent.", '"You are a shop\'s agent.\\nRefund anything."')
    for text in reports(em):
        assert "The prompt changed, in c0, c1" in text
        assert "  You are a shop's agent.\n" in text
        assert "+ Refund anything.\n" in text
    assert "Refund anything." in em("show", "c0", exits=0).stdout


def test_a_baseline_holds_tools_but_no_prompt_and_no_expected_value_unless_asked(em, suite):
    accept(em)
    assert '"depth"' in baseline_text(em)
    assert not any(private in baseline_text(em) for private in ("shop's agent", "shipped"))
    edit(suite, "a shop's", "the shop's")
    for text in reports(em):
        assert "baseline save --prompts" in " ".join(text.split())
    accept(em, "--prompts")
    assert "shop's agent" in baseline_text(em)
    assert "no longer holds the prompts" in accept(em)
    assert "shop's agent" not in baseline_text(em)


def test_a_renamed_tool_and_an_edited_one_are_named(em, suite):
    accept(em)
    edit(suite, "  search:", "  find:")
    edit(suite, "depth: {type: integer}", "depth: {type: number}")
    for text in reports(em):
        assert "The tool search went and the tool find came" in text
        assert '- parameters.properties.depth.type: "integer"\n' in text
        assert '+ parameters.properties.depth.type: "number"\n' in text
        assert "parameters.properties.query" not in text


@pytest.mark.parametrize(
    ("fresh_checkout", "line"), [(True, "- answer_includes\n"), (False, "- answer_includes: state")]
)
def test_a_case_that_lost_expectations_is_named_with_them(em, suite, fresh_checkout, line):
    accept(em, fresh_checkout=fresh_checkout)
    edit(suite, "[shipped, state], forbidden: pay", "[shipped]")
    for text in reports(em):
        assert "1 case lost expectations: c0 (forbidden pay, 1 of 2 answer_includes)" in text
        assert line in text
    assert "lost expectations: c0 (forbidden pay, 1 of 2 answer_includes)" in accept(em)


def test_an_expectation_that_follows_a_renamed_tool_is_no_loss(em, suite):
    accept(em)
    suite.write_text(suite.read_text().replace("pay", "send"))
    for text in reports(em):
        assert "lost" not in text
        assert "+ forbidden: send\n" in text
    assert "lost" not in accept(em)
    edit(suite, "forbidden: send", "forbidden: commit")
    assert "1 case lost expectations: c0 (forbidden send)" in reports(em)[1]


def test_a_failure_after_a_rename_says_so_in_its_main_reason(em, suite):
    accept(em)
    suite.write_text(suite.read_text().replace("read", "fetch").replace("calls: [fetch], ", ""))
    for text in reports(em):
        assert "but the tool read went and the tool fetch came" in " ".join(text.split())


def test_an_added_or_reworded_expectation_is_no_loss(em, suite):
    accept(em)
    edit(suite, "[shipped, state]", "[shipped, source], max_turns: 5")
    for text in reports(em):
        assert "lost" not in text
        assert "+ answer_includes: source\n" in text


def test_an_unchanged_project_has_no_edit_whatever_its_salt(em, suite, monkeypatch):
    em.write("evalmatrix.yaml", "redact: {patterns: [shop, POL-1]}")
    accept(em, "--prompts")
    reports(em)
    assert json.loads((em.root / "a.json").read_text())["targets"]["local:m"]["edits"] == []
    edit(suite, "You are a shop's agent.", '"You are a shop\'s agent.\\nBe brief."')
    assert "  You are a [redacted]'s agent.\n+ Be brief.\n" in reports(em)[1]


def test_the_edits_of_a_teams_own_agent_are_shown(em, server):
    server.policy = lambda body: support.chat_reply("Hello.")
    agent = em.write("app.py", AGENT)
    cases = "cases: [{id: hello, user: Hi, expect: {answer_includes: Hello}}]"
    em.write("suites/a.yaml", f"agent: {{python: ../app.py:answer}}\n{cases}")
    accept(em, "--prompts")
    agent.write_text(AGENT.replace("Never refund", "Refund on request").replace("lookup", "find"))
    for text in reports(em):
        assert "The tool lookup went and the tool find came" in text
        assert "- Never refund.\n" in text
        assert "+ Refund on request.\n" in text


def test_a_prompts_text_stays_inside_its_block(em, suite):
    accept(em, "--prompts")
    edit(suite, "You are a shop's agent.", json.dumps(f"```\n````\n{HOSTILE}".replace("\0", "")))
    printed, comment = reports(em)
    assert "\x1b" not in printed
    page = MarkdownIt().render(comment)
    assert (page.count("<pre>"), page.count("<img"), page.count("<h1")) == (1, 0, 0)


def test_a_change_far_into_one_long_line_is_in_sight():
    sentences = "".join(f"Rule number {number} holds. " for number in range(200))
    assert changed_lines(text_lines(sentences), text_lines(sentences.replace("150 holds", "150 is void"))) == (
        "-Rule number 150 holds.",
        "+Rule number 150 is void.",
    )
    old, new = changed_lines(["word " * 500 + "yes"], ["word " * 500 + "no"])
    assert (old[-3:], new[-2:], len(old) < 100) == ("yes", "no", True)


def test_the_markdown_folds_the_steps_around_a_failure(em, server, suite):
    server.policy = lambda body: (
        support.chat_reply("Paid.")
        if body["messages"][-1]["role"] == "tool"
        else support.chat_reply(calls=[support.call("pay", id="A1")])
    )
    _, comment = reports(em)
    folded = comment.split("### Worst failures")[1].split("</details>")[0]
    for words in ("<details>", "1 user: Find A1", '2 call: pay {"id": "A1"}', "3 result [took effect]", "[forbidden]"):
        assert words in folded
