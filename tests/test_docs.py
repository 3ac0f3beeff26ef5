"""The manual's examples run, and print what it shows. `make docs` renews their output and the tables."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest

from evalmatrix.base.jsonvalue import plain
from evalmatrix.cli.editor_schemas import schema_files
from evalmatrix.gate.rules import cost_latency
from evalmatrix.providers.limits.overload import OverloadDetector
from evalmatrix.yamlfiles.reading import Document
from pages import BLOCK, Output, follow, renew
from tables import TABLE, key_rows, tables, with_current_tables

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
WITH_COMMANDS = [name for name, path in PAGES.items() if "```console" in path.read_text(encoding="utf-8")]
WITH_TABLES = [name for name, path in PAGES.items() if TABLE.search(path.read_text(encoding="utf-8"))]


def assert_editors_accept(root):
    patterns = {"suite": "suites/**/*.yaml", "provider": "providers/*.yaml", "project": "evalmatrix.yaml"}
    for name, pattern in patterns.items():
        validator = jsonschema_rs.validator_for(schema_files()[f"schemas/{name}.json"])
        for path in root.glob(pattern):
            assert not [error.message for error in validator.iter_errors(plain(Document(path).data))], path


@pytest.mark.parametrize("name", WITH_COMMANDS)
def test_a_pages_commands_print_what_it_shows(em, name, monkeypatch):
    # A busy machine must not change a page's verdicts or warnings.
    monkeypatch.setattr(cost_latency, "_times", lambda *_: ())
    monkeypatch.setattr(OverloadDetector, "overloaded", False)
    page = PAGES[name].read_text(encoding="utf-8")
    stale = [output for output in follow(em, page) if not output.is_current()]
    if stale and os.environ.get("RENEW_DOCS"):
        PAGES[name].write_text(renew(page, stale), encoding="utf-8")
    elif stale:
        first = stale[0]
        pytest.fail(f"`make docs` renews this output:\n$ {first.command}\n{first.shown}\nIt is now:\n{first.printed}")
    assert_editors_accept(em.root)


@pytest.mark.parametrize(
    ("shown", "is_current"),
    [
        ("Run 20270101-000000-abc\n2 of 2 passed in 0.9 s\nPASS\n", True),
        ("...\nPASS\n", True),
        ("PASS\n", False),
        ("...\n1 of 2 passed in 12 ms\n...\n", False),
    ],
)
def test_only_ids_times_and_omissions_may_differ_from_the_real_output(shown, is_current):
    output = Output("run", shown, "Run 20270102-143041-292e304\n2 of 2 passed in 12 ms\nPASS\n", start=0)
    assert output.is_current() is is_current
    output.shown = output.renewed()
    assert output.is_current()


@pytest.mark.parametrize("name", WITH_TABLES)
def test_a_pages_tables_are_those_of_the_schemas_and_the_command(name):
    page = PAGES[name].read_text(encoding="utf-8")
    current = with_current_tables(page)
    if os.environ.get("RENEW_DOCS"):
        PAGES[name].write_text(current, encoding="utf-8")
    else:
        assert page == current, "`make docs` renews the tables"


def test_each_table_stands_once_in_the_manual():
    shown = [name for page in PAGES.values() for name in TABLE.findall(page.read_text(encoding="utf-8"))]
    assert sorted(shown) == sorted(tables())


def test_each_key_has_a_docstring_or_is_explained_in_that_of_its_mapping_or_a_sibling():
    for rows in key_rows().values():
        for key in (key for key, meaning in rows if not meaning):
            parent, _, name = key.rpartition(".")
            near = [meaning for other, meaning in rows if parent in (other, other.rpartition(".")[0])]
            assert f"`{name}`" in " ".join(near), key


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflows_pass_actionlint(em):
    follow(em, PAGES["ci"].read_text(encoding="utf-8"))
    workflows = sorted(em.root.glob(".github/workflows/*.yml"))
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (len(workflows), done.returncode) == (1, 0), done.stdout


def test_the_committed_editor_schemas_are_current_and_accept_the_bundled_files():
    for name, text in schema_files().items():
        assert (ROOT / name).read_text(encoding="utf-8") == text, "run `evalmatrix init --schemas`"
    assert_editors_accept(ROOT)


def test_the_suite_schema_refuses_a_misspelt_key():
    validator = jsonschema_rs.validator_for(schema_files()["schemas/suite.json"])
    assert validator.is_valid({"cases": [{"id": "a", "user": "b", "expect": {"calls": "c"}}]})
    assert not validator.is_valid({"cases": [{"id": "a", "user": "b", "expect": {"cals": "c"}}]})


def test_links_between_pages_lead_somewhere():
    for page in [*PAGES.values(), ROOT / "CHANGELOG.md"]:
        prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                    f"{page.name}: {anchor}"
                )
