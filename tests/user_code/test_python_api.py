import asyncio
import subprocess
import sys

import pytest

import evalmatrix
from support import edit, shop_suite


def test_evaluate_gives_the_verdict_the_trials_and_reports(em, server):
    edit(shop_suite(em, 2), "answer_includes: shipped", "answer_includes: delivered")
    result = evalmatrix.evaluate(targets="local:m", trials=2)
    assert (result.verdict, bool(result), result.summary.targets["local:m"].failed) == ("fail", False, 2)
    assert [trial.verdict for trial in result.trials(case="c1")] == ["pass", "pass"]
    assert "delivered" in str(result)
    result.write(junit="out/junit.xml")
    assert "<failure" in (em.root / "out/junit.xml").read_text()
    result.save_baseline()
    assert evalmatrix.compare().summary.targets["local:m"].compared_with.source == "baseline"


def test_both_forms_work_inside_a_running_loop_and_from_another_folder(em, server, monkeypatch, tmp_path_factory):
    shop_suite(em)
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    options = {"root": em.root, "targets": ["local:m"], "trials": 1}

    async def notebook():
        return await evalmatrix.evaluate_async("suites/shop.yaml", **options), evalmatrix.evaluate(**options)

    assert all(asyncio.run(notebook()))


def test_bad_input_raises_before_anything_is_spent(em, server):
    shop_suite(em)
    with pytest.raises(evalmatrix.InputError, match="no case matches"):
        evalmatrix.evaluate(targets=["local:m"], cases=["nope"])
    with pytest.raises(evalmatrix.InputError, match="selects nothing"):
        evalmatrix.evaluate(targets=["local:m"], cases=[])
    with pytest.raises(TypeError, match="max_costs"):
        evalmatrix.evaluate(targets=["local:m"], max_costs=1)
    assert not server.requests


def run_pytest(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", *arguments], capture_output=True, text=True
    )


def test_pytest_has_a_test_for_each_case_and_target_and_pays_only_for_those_selected(em, server):
    edit(shop_suite(em, 3), "answer_includes: shipped", "answer_includes: delivered")
    em.write("evalmatrix.yaml", "{targets: ['local:m', 'local:n'], trials: 1}")
    em.write("tests/test_nothing.py", "")
    done = run_pytest("tests", "--evalmatrix", "-k", "not c2")
    assert "2 failed, 2 passed, 2 deselected" in done.stdout, done.stdout + done.stderr
    assert "FAILED suites/shop.yaml::c0[local:m]" in done.stdout
    assert 'include "delivered"' in done.stdout
    assert (len(server.requests), len(list(em.root.glob("results/runs/*/run.json")))) == (8, 1)


def test_pytest_fails_when_the_gate_does_though_every_case_passed(em, server):
    shop_suite(em)
    em.write("evalmatrix.yaml", "{targets: 'local:m', trials: 1, gate: {max_cost_per_trial: 0.00001}}")
    done = run_pytest("suites")
    assert "1 passed" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 1


def test_pytest_finds_the_suites_of_a_project_whose_settings_end_in_yml(em, server):
    shop_suite(em)
    (em.root / "evalmatrix.yaml").unlink(missing_ok=True)
    em.write("evalmatrix.yml", "{targets: 'local:m', trials: 1}")
    done = run_pytest("suites")
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_pytest_does_not_pass_over_suites_that_it_was_given(em, server):
    shop_suite(em, expect="{answer_includes: delivered}")
    em.write("tests/test_other.py", "def test(): assert 1 + 1 == 2")
    em("run", "-t", "local:m", "--trials", 1, exits=1)
    assert "no target is named" in run_pytest("tests", "suites").stderr
    ignored = run_pytest("--evalmatrix-target", "local:m", "--ignore", "suites")
    assert (ignored.returncode, "collected no case" in ignored.stdout + ignored.stderr) == (4, True)


@pytest.mark.parametrize("arguments", [[], ["."]])
def test_pytest_at_the_root_names_the_suites_that_it_skips(em, arguments):
    em.write("evals/suites/s.yaml", "cases: [{id: a, user: Hi, expect: {answer_includes: x}}]")
    em.write("tests/test_other.py", "def test(): assert 1 + 1 == 2")
    assert "the suites in evals/suites were not run" in run_pytest(*arguments).stdout
    assert "were not run" not in run_pytest("tests").stdout


def test_the_plugin_loads_nothing_in_other_test_runs(em):
    shop_suite(em)
    em.write(
        "test_other.py",
        "import sys\ndef test(): assert {m for m in sys.modules if 'evalmatrix' in m} == {'evalmatrix', 'evalmatrix.pytest_plugin'}",
    )
    assert "1 passed" in run_pytest().stdout


@pytest.mark.parametrize(
    ("folder", "arguments", "testpaths"),
    [("suites", [], "tests suites"), ("evals", ["tests", "evals"], ""), ("evals", [], "tests evals/shop.yaml")],
)
def test_pytest_runs_the_suites_that_it_is_pointed_at_in_any_way(em, server, folder, arguments, testpaths):
    suite = shop_suite(em, expect="{answer_includes: delivered}")
    suite.parent.rename(em.root / folder)
    em.write("tests/test_other.py", "def test(): assert 1 + 1 == 2")
    em.write("pytest.ini", f"[pytest]\ntestpaths = {testpaths}")
    assert "no target is named" in run_pytest(*arguments).stderr
    em.write("evalmatrix.yaml", "{targets: 'local:m', trials: 1}")
    done = run_pytest(*arguments)
    assert (done.returncode, "1 failed, 1 passed" in done.stdout) == (1, True), done.stdout + done.stderr


@pytest.mark.parametrize("place", ["tests/shop.yaml", "tests/suites/shop.yaml"])
def test_pytest_runs_a_projects_suites_that_stand_among_its_python_tests(em, server, place):
    suite = shop_suite(em, expect="{answer_includes: delivered}")
    em.write(place, suite.read_text(encoding="utf-8"))
    suite.unlink()
    suite.parent.rmdir()
    em.write("tests/test_other.py", "def test(): assert 1 + 1 == 2")
    em.write("tests/data.yaml", "cases: [{user: ann}]")
    em.write("evalmatrix.yaml", "{targets: 'local:m', trials: 1}")
    done = run_pytest("tests")
    assert (done.returncode, "1 failed, 1 passed" in done.stdout) == (1, True), done.stdout + done.stderr


def test_pytest_leaves_other_projects_suites_and_test_data_alone(em):
    em.write("suites/test_one.py", "def test(): assert 1 + 1 == 2")
    em.write("suites/inputs.yaml", "cases: [{given: 1, wanted: 2}]")
    em.write("tests/test_two.py", "def test(): assert 1 + 1 == 2")
    em.write("tests/data.yaml", "cases: [{user: ann}]")
    assert "2 passed" in run_pytest("suites", "tests").stdout
