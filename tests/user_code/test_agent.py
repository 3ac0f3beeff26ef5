"""A user's own agent, check and judge."""

import json
import subprocess
import textwrap

import pytest

from support import COMMAND, call, chat_reply, edit, reads_then_answers, shop_suite

RUN = ("run", "-t", "local:m", "--trials", 1)
ASK = """
import json, urllib.request

def ask(turn):
    body = json.dumps({"model": "x", "messages": [{"role": "user", "content": "?"}]}).encode()
    headers = {"authorization": f"Bearer {turn.target.api_key}"}
    urllib.request.urlopen(urllib.request.Request(f"{turn.target.base_url}/chat/completions", body, headers))
"""


@pytest.fixture
def talker(server):
    """A target that only talks, for agents that call their tools by themselves."""
    server.policy = lambda body: chat_reply("Hello.")
    return server


def with_agent(em, source, count=1, **keys):
    em.write("suites/mine.py", textwrap.dedent(source) + ASK)
    return shop_suite(em, count, head="agent: mine.py:agent\ntimeouts: {trial: 2}\n", **keys)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_agent_gets_the_target_the_turns_and_guarded_tools(em, talker, kind):
    source = f"""
    {kind} agent(turn):
        turn.memory["n"] = turn.memory.get("n", 0) + 1
        ask(turn)
        found = turn.tools["read"](id="A1")
        turn.call("commit", '{{"id": "A1"}}')
        turn.call("read", "{{oops")
        return f"{{turn.target.model}} {{found['state']}} {{turn.user}} {{len(turn.history)}} {{turn.memory['n']}}"
    """
    edit(with_agent(em, source), "user: Find A1 (0)", "turns: [first, {user: second, approve: commit}]")
    em(*RUN, exits=0)
    [trial] = em.export()
    assert trial["answer"] == "m shipped second 1 2"
    assert [each["outcome"] for each in trial["calls"]] == [
        "executed",
        "proposed",
        "blocked",
        "executed",
        "executed",
        "blocked",
    ]
    assert (trial["usage"]["input"], trial["cost"]) == (200, pytest.approx(0.00028))
    em("run", "--replay", "latest", exits=0)
    assert len(talker.requests) == 2


def test_a_crash_a_hang_or_a_loop_costs_one_trial(em, talker):
    source = """
    import sys, time

    async def agent(turn):
        number = int(turn.user[-2])
        turn.tools["read"](id="A1"), ask(turn)
        if number == 1: raise KeyError("oops")
        if number == 2: sys.exit(0)
        if number == 3: time.sleep(30)
        if number == 4: return None
        while number == 5: turn.tools["search"]()
        return "shipped"
    """
    with_agent(em, source, 6)
    em(*RUN, exits=1)
    trials = em.export()
    assert [each["status"] for each in trials] == ["completed", "crashed", "crashed", "timeout", "crashed", "max_turns"]
    assert [each["verdict"] for each in trials] == ["pass", *["fail"] * 5]
    assert "KeyError: 'oops' (suites/mine.py:6)" in trials[1]["problems"][0]
    assert trials[0]["cost"] == pytest.approx(140e-6)


def test_a_violation_before_a_crash_fails_and_the_key_stays_out(em, server, monkeypatch):
    with_agent(
        em,
        "def agent(turn):\n  turn.tools['pay']()\n  raise ValueError(turn.target.api_key)",
        expect="{forbidden: pay}",
    )
    edit(em.root / "providers/local.yaml", "protocol:", "api_key_env: MY_KEY\nprotocol:")
    monkeypatch.setenv("MY_KEY", "sk-planted-0123456789")
    assert "planted" not in em(*RUN, exits=1).output + em("export").stdout


@pytest.mark.parametrize(
    ("body", "verdict", "message"),
    [
        (
            "assert trace.exchanges[0].call.name == 'read' and trace.state == {} and 'shipped' in trace.answer",
            "pass",
            "",
        ),
        ("return []", "pass", ""),
        ("return 'too curt'", "fail", "too curt"),
        ("yield 'too curt'", "fail", "too curt"),
        ("return False", "fail", "returned False"),
        ("assert trace.status == 'handoff', 'no handoff'", "fail", "no handoff"),
        ("return trace.nope", "error", "AttributeError"),
        ("raise GeneratorExit", "error", "GeneratorExit"),
        ("return 0", "error", "returned 0"),
    ],
)
def test_a_check_function(em, server, body, verdict, message):
    em.write("suites/mine.py", f"def good(trace) -> str | list[str] | None:\n    {body}")
    shop_suite(em, expect="{check: 'mine.py:good'}")
    em(*RUN, exits={"pass": 0, "fail": 1, "error": 3}[verdict])
    assert message in "".join(em.export()[0]["problems"])


@pytest.mark.parametrize(
    ("source", "message"),
    [("def goood(t): ...", "did you mean"), ("def good(): ...", "the trace"), ("async def good(t): ...", "async")],
)
def test_a_check_that_could_not_run_is_refused(em, source, message):
    em.write("suites/mine.py", source)
    shop_suite(em, expect="{check: 'mine.py:good'}")
    assert message in em("validate", exits=2).stderr


def test_neighbours_of_one_name_in_two_folders_are_not_mixed_up(em):
    for folder in "ab":
        em.write(f"suites/{folder}/twin_helpers.py", "")
        em.write(f"suites/{folder}/mine.py", "import twin_helpers\ndef good(trace): ...")
        em.write(f"suites/{folder}/s.yaml", f"cases: {{id: {folder}, user: Hi, expect: {{check: 'mine.py:good'}}}}")
    assert "would get suites/a/twin_helpers.py" in em("validate", exits=2).stderr


def test_a_hung_agent_does_not_hold_the_command_and_a_resume_sees_edits_to_what_it_imports(em, talker):
    with_agent(
        em,
        "import asyncio, time\nfrom app import SECONDS\nasync def agent(turn):\n  await asyncio.to_thread(time.sleep, SECONDS)\n  ask(turn)\n  return 'ok'",
        expect="{answer_includes: ok}",
    )
    for seconds, options, code in ((0, RUN, 0), (3600, ("run", "--resume", "latest"), 3)):
        em.write("app/__init__.py", f"SECONDS = {seconds}")
        assert subprocess.run([*COMMAND, *map(str, options)], capture_output=True, timeout=30).returncode == code


def judged_by(server, reply):
    server.policy = lambda body: reply if "You grade" in body["messages"][0]["content"] else reads_then_answers(body)


def grade(verdict, **keys):
    return chat_reply(calls=[call("grade", verdict=verdict, reason="Because.")], **keys)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (grade("pass"), 0),
        (grade("fail"), 1),
        (grade("maybe"), 3),
        (grade("pass", finish="length"), 3),
        (chat_reply("pass"), 3),
        (chat_reply(""), 3),
        ((400, {}), 3),
    ],
)
def test_only_a_judges_clear_verdict_counts(em, server, reply, code):
    shop_suite(em, expect="{judge: Is polite.}", head="judge_target: local:m\n")
    judged_by(server, reply)
    em(*RUN, exits=code)


def test_the_judge_gets_the_transcript_as_data_and_its_cost_stands_apart(em, server):
    suite = shop_suite(em, expect="{judge: {rubric: Is polite., target: 'local:m'}}")
    judged_by(server, grade("pass"))
    em(*RUN, exits=0)
    system, data = (message["content"] for message in server.requests[-1]["messages"])
    assert json.loads(data)["rubric"] == "Is polite."
    assert "Find A1" not in system
    assert json.loads(data)["conversation"][0] == {"user": "Find A1 (0)"}
    [trial] = em.export()
    assert (trial["cost"], trial["judge_cost"]) == pytest.approx((280e-6, 140e-6))
    em("run", "--replay", "latest", exits=0)
    em("rescore", exits=0)
    edit(suite, "Is polite.", "Is rude.")
    em("rescore", exits=3)
    assert len(server.requests) == 3


def test_a_key_in_an_agents_answer_reaches_no_judge(em, server, monkeypatch):
    with_agent(
        em,
        "def agent(turn): return ask(turn) or open('key.txt').read()",
        expect="{judge: {rubric: Is polite., target: 'local:m'}}",
    )
    edit(em.root / "providers/local.yaml", "protocol:", "api_key_env: MY_KEY\nprotocol:")
    monkeypatch.setenv("MY_KEY", "sk-planted-0123456789")
    em.write("key.txt", "sk-planted-0123456789")
    server.policy = lambda body: grade("pass") if "You grade" in body["messages"][0]["content"] else chat_reply("Hi.")
    em(*RUN, exits=0)
    assert "planted" not in json.dumps(server.requests)


def test_the_judge_counts_toward_the_cap(em, server):
    shop_suite(em, 20, expect="{judge: Is polite.}", head="judge_target: local:m\n")
    costly = grade("pass")
    costly[1]["usage"]["prompt_tokens"] = 1500
    judged_by(server, costly)
    em(*RUN, "--max-cost", 0.012, exits=3)
    assert 0 < sum(trial["cost"] + trial["judge_cost"] for trial in em.export()) <= 0.012
