"""What a resume keeps of an agent's trials, and what it runs again."""

import shutil
import subprocess

import pytest

from support import call, chat_reply, edit

LOOKUP = "user: Where is A1?, expect: {calls: read}"
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def runs_again(desk, model, *options):
    before = len(model.server.requests)
    desk.em("run", "--resume", "latest", *options, exits=0)
    return len(model.server.requests) > before


@pytest.mark.parametrize("in_git", [pytest.param(True, marks=needs_git), False])
def test_any_file_of_the_work_tree_may_shape_the_agent(desk, model, in_git):
    edits = {
        "suites/kit.py": True,
        ".claude/CLAUDE.md": True,
        "wording/new file.txt": True,
        ".env.local": True,
        "config/prod.env": True,
        "cache/index": not in_git,
        "suites/ran.log": False,
        "node_modules/left-pad/index.js": False,
        "sandbox/lib/site.py": False,
    }
    desk.em.write("sandbox/pyvenv.cfg", "")
    desk.em.write("config/README", "")
    desk.em.write(".gitignore", "cache\n.env*\n*.env\n")
    if in_git:
        subprocess.run(["git", "init", "-q"], check=True)
    desk.write(LOOKUP)
    desk.run(exits=0)
    seen = {}
    for name in edits:
        (desk.em.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (desk.em.root / name).open("a") as file:
            file.write("\n# more\n")
        seen[name] = runs_again(desk, model)
    assert seen == edits


def test_what_a_run_writes_is_no_edit_until_someone_changes_it(desk, model):
    desk.write(LOOKUP, source="open('visits.db', 'a').write('one more')")
    desk.run("--html", "report.html", exits=0)
    assert not runs_again(desk, model)
    desk.run("--html", "report.html", exits=0)
    assert not runs_again(desk, model)
    desk.em.write("suites/visits.db", "other data")
    assert runs_again(desk, model)


def test_a_file_that_is_edited_while_the_run_goes_on_counts_as_edited(desk, model):
    desk.em.write("suites/rules.md", "Be kind.")
    desk.write(LOOKUP, source="Path('rules.md').write_text('Be rude.')")
    desk.run(exits=0)
    assert runs_again(desk, model)


def test_a_quarantined_case_that_breaks_does_not_block_a_baseline(desk, model):
    source = "def answer(text):\n    assert text != 'Break'\n    return loop([user(text)])"
    desk.write(LOOKUP, "user: Break, quarantine: true, expect: {calls: read}", source=source)
    desk.run(exits=0)
    assert "quarantined and incomplete, so not saved: c1" in desk.em("baseline", "save", exits=0).stdout
    desk.run(exits=0)
    desk.write(LOOKUP, "user: Break, expect: {calls: read}", source=source)
    desk.run(exits=3)
    assert "errored trials in c1" in desk.em("baseline", "save", exits=2).stderr


BREAKS = {
    "raises": "json.loads(said)",
    "exits": "os._exit(3)",
    "returns nothing": "return None",
    "hangs": "import time; time.sleep(60)",
}


@pytest.mark.parametrize("how", BREAKS)
def test_an_agent_that_breaks_on_a_reply_has_failed_on_that_model(desk, model, how):
    source = f"def answer(text):\n    said = loop([user(text)])\n    if said != 'Fine.':\n        {BREAKS[how]}\n    return said"
    head = "timeouts: {trial: 2}" if how == "hangs" else ""
    desk.write("user: Hello, expect: {answer_includes: Fine}", source=source, head=head)
    model("Sure! {")
    desk.run(exits=1)
    assert [problem.check for problem in desk.stored()[0].problems] == ["crash"]
    assert "--resume" not in desk.result.stdout
    model("Fine.")
    desk.em("run", "--resume", "latest", exits=1)
    desk.em("rescore", exits=1)
    assert len(model.server.requests) == 1


def test_what_was_not_the_models_doing_is_run_again_and_counted(desk, model):
    source = "def answer(text):\n    assert os.path.exists('database.log')\n    return loop([user(text)])"
    desk.write(LOOKUP, source=source)
    desk.run(exits=3, trials=2)
    desk.em.write("suites/database.log", "up")
    note = "local:m: a resume ran 2 trials again after an error that was not the model's, in c0."
    for _ in range(2):
        assert note in " ".join(desk.em("run", "--resume", "latest", exits=0).stdout.split())


def test_a_write_that_may_have_run_is_not_tried_until_it_is_gone(desk, model):
    source = "def answer(text):\n    chat([user(text)])\n    return 'Dealt with.'"
    agent, tools = "python: app.py:answer, live: pay", "tools: {pay: {effect: write}}\n"
    suite = desk.write("user: Hello, expect: {never_executed: pay}", source=source, agent=agent, tools=tools)
    model(call("pay", id="A1"))
    desk.run(exits=3)
    model.server.policy = lambda body: chat_reply("Hello.")
    desk.em("run", "--resume", "latest", exits=3)
    assert len(model.server.requests) == 1
    edit(suite, "effect: write", "effect: write, stub: 'kit:log', fixtures: [{returns: ok}]")
    assert runs_again(desk, model)


def test_a_check_that_raises_judges_the_same_trace_again(desk, model):
    desk.em.write("suites/rules.py", "def known(trace) -> bool:\n    return bool(open('list.log').read())")
    desk.write("user: Where is A1?, expect: {check: 'rules.py:known'}")
    desk.run(exits=3)
    desk.em.write("list.log", "A1")
    assert not runs_again(desk, model)
