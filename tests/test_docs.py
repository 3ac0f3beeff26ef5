"""The docs' examples run. A block after a line "`path`:" is a file; an `sh` block is commands, which exit 0 unless they say so."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from evalmatrix.base.jsonvalue import plain
from evalmatrix.cli.editor_schemas import schema_files
from evalmatrix.yamlfiles.reading import Document
from support import call, chat_reply

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:^`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PROGRAMS = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"], "rm": ["rm"]}
PAGES = [
    "protocols",
    "suites",
    "conversations",
    "tools",
    "own-tools",
    "own-agent",
    "custom-checks",
    "import",
    "derive",
    "replay",
    "privacy",
    "python",
]


def follow(em, page):
    """Write the page's files and run its commands; how many commands there were."""
    commands = 0
    for name, language, text in BLOCK.findall((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")):
        if name:
            em.write(name, text)
        for line in text.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            code = int(said[1]) if (said := re.search(r"# exits (\d)", line)) else 0
            if program == "evalmatrix":
                em(*arguments, exits=code)
            else:
                done = subprocess.run([*PROGRAMS[program], *arguments], capture_output=True, text=True)
                assert done.returncode == code, done.stdout + done.stderr
            commands += 1
    return commands


def assert_editors_accept(root):
    patterns = {"suite": "suites/**/*.yaml", "provider": "providers/*.yaml", "project": "evalmatrix.yaml"}
    for name, pattern in patterns.items():
        validator = jsonschema_rs.validator_for(schema_files()[f"schemas/{name}.json"])
        for path in root.glob(pattern):
            assert not [error.message for error in validator.iter_errors(plain(Document(path).data))], path


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run(em, server, page):
    server.policy = lambda body: chat_reply(calls=[call("grade", verdict="pass", reason="It does.")])
    assert follow(em, page)
    assert_editors_accept(em.root)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflows_pass_actionlint(em):
    follow(em, "ci")
    workflows = sorted(em.root.glob(".github/workflows/*.yml"))
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (len(workflows), done.returncode) == (2, 0), done.stdout


def test_the_committed_editor_schemas_are_current_and_accept_the_bundled_files():
    for name, text in schema_files().items():
        assert (ROOT / name).read_text(encoding="utf-8") == text, "run `evalmatrix init --schemas`"
    assert_editors_accept(ROOT)


def test_the_suite_schema_refuses_a_misspelt_key():
    validator = jsonschema_rs.validator_for(schema_files()["schemas/suite.json"])
    assert validator.is_valid({"cases": [{"id": "a", "user": "b", "expect": {"calls": "c"}}]})
    assert not validator.is_valid({"cases": [{"id": "a", "user": "b", "expect": {"cals": "c"}}]})


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                    f"{page.name}: {anchor}"
                )
