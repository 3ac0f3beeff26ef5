"""What a resume keeps of an agent's trials, and what it runs again."""

import shutil
import subprocess

import pytest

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
