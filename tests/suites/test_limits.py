"""Each stated limit, in a process that is allowed little memory and processor time."""

import subprocess

import pytest

from support import COMMAND, call, chat_reply

resource = pytest.importorskip("resource")

CASE = "cases: [{id: a, user: b, expect: {answer_matches: '%s'}, bad_run: [{say: %s}]}]\n"
BOMB = "state:\n  a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
CHAIN = "state:\n  a0: &a0 [x]\n" + "".join(f"  a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 1500))


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (400 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def refused(em):
    done = subprocess.run([*COMMAND, "validate"], preexec_fn=capped, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    return done.stderr


def test_files_past_each_limit_are_refused(em):
    files = {
        "nested.yaml": ("a: " + "[" * 200_000, "nested deeper than the limit of 64"),
        "nested.json": ("[" * 200_000, "nested deeper than the limit of 64"),
        "bomb.yaml": (BOMB, "aliases expand past the limit"),
        "text-bomb.yaml": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 1000}]", "aliases expand past the limit"),
        "chain.yaml": (CHAIN, "aliases nest deeper than the limit"),
        "self.yaml": ("a: &a [*a]", "unknown anchor"),
        "cycle.yaml": ("include: cycle.yaml\n" + CASE % ("x", "y"), "include each other"),
        "repeats.yaml": (CASE % ("((a{999}){999}){999}", "y"), "repeats past the limit"),
        "large.yaml": ("", "larger than the limit of 64 MiB"),
    }
    for name, (text, _) in files.items():
        em.write(f"suites/{name}", text)
    with (em.root / "suites/large.yaml").open("wb") as file:
        file.truncate(2**31)
    lines = refused(em).splitlines()
    for name, (_, message) in files.items():
        assert any(line.startswith(f"suites/{name}") and message in line for line in lines), name


def test_includes_that_go_too_deep_are_refused(em):
    for level in range(40):
        em.write(f"shared/{level}.yaml", f"include: [{level + 1}.yaml, {level + 1}.yaml]")
    em.write("suites/a.yaml", "include: ../shared/0.yaml\n" + CASE % ("x", "y"))
    assert "deeper than the limit of 16" in refused(em)


def test_a_regular_expression_that_would_run_for_years_is_stopped(em):
    em.write("suites/a.yaml", CASE % ("(a|aa)+$", "a" * 90 + "b"))
    assert "ran past the limit of 1 s" in refused(em)


def test_replies_past_each_limit_cost_their_trial_alone(em, server):
    nested = []
    for _ in range(200):
        nested = [nested]
    replies = {
        "large": (chat_reply("x" * 64 * 2**20), "larger than the limit of 8 MiB"),
        "deep": ((200, {**chat_reply("ok")[1], "extra": nested}), "nested deeper than the limit of 64"),
        "busy": (chat_reply(calls=[call("read")] * 1001), "limit of 1,000 tool calls"),
        "plain": (chat_reply("ok"), ""),
    }
    server.policy = lambda body: replies[body["messages"][0]["content"]][0]
    cases = "".join(f"  - {{id: {name}, user: {name}, expect: {{answer_includes: ok}}}}\n" for name in replies)
    em.write("suites/a.yaml", f"cases:\n{cases}")
    done = subprocess.run([*COMMAND, "run", "-t", "local:m", "--trials", "1"], preexec_fn=capped, capture_output=True)
    assert done.returncode == 3, done.stderr
    trials = em.export()
    assert [trial["verdict"] for trial in trials] == ["error", "error", "error", "pass"]
    assert all(replies[trial["case"]][1] in "".join(trial["problems"]) for trial in trials)
