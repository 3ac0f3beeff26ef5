import threading

import pytest

from support import call, trial_of


def checked(folder, source, *replies, keys=""):
    (folder / "c.py").write_text(f"import re, time\nfrom evalmatrix import Violation\n{source}\n", encoding="utf-8")
    return trial_of(folder, f"{keys}expect: {{check: 'c.py:f'}}", *replies)


@pytest.mark.parametrize(
    "source",
    [
        "def f(t): return t.exchanges and t.exchanges[0].call.name == 'finish'",
        "def f(t): return t.output and t.output['text'] == '49'",
        "def f(t): return re.search(r'\\d+', t.answer)",
        "def f(t):\n    ok = t.output and len(t.output) > 0\n    return ok",
        "def g(t): return t.output and True\ndef f(t): return g(t)",
        "def f(t):\n    if t.output:\n        return t.output['text'] == '49'",
        "def f(t):\n    if '49' in t.answer:\n        return True",
        "def f(t):\n    if t.status == 'x':\n        return None\n    return (\n        t.output\n        and True\n    )",
        "f = lambda t: t.output and 'text' in t.output",
        "def f(t):\n    found = t.output or {}\n    return found.get('text') and True",
        "class F:\n    def __call__(self, t): return t.output and True\nf = F()",
    ],
)
def test_a_condition_that_comes_out_empty_fails(tmp_path, source):
    assert checked(tmp_path, source, call("finish", text="49")).verdict == "pass"
    assert "its condition came out as" in checked(tmp_path, source, "Nothing.").problems[0].text


@pytest.mark.parametrize(
    "source",
    [
        "def f(t): assert t.answer",
        "def f(t): return [word for word in t.answer.split() if word == 'bad']",
        "def f(t): return '; '.join([])",
        "def f(t): return 'bad' if 'bad' in t.answer else None",
        "def f(t):\n    if 'bad' in t.answer:\n        return False",
        "def f(t):\n    problems = []\n    return problems or None",
        "def f(t):\n    missing = []\n    return missing and f'missing {missing}'",
        "def g(t): return None\ndef f(t): return g(t)",
        "def f(t):\n    if not t.output:\n        return\n    return t.output and True",
        "def f(t):\n    if 'bad' in t.answer:\n        yield 'bad'",
    ],
)
def test_a_function_that_returns_its_problems_passes_with_none(tmp_path, source):
    assert checked(tmp_path, source, "Fine.").verdict == "pass"


@pytest.mark.parametrize(
    "source",
    [
        "import json\ndef f(t): return json.loads(t.answer).get('ok')",
        "import json\ndef f(t):\n    data = json.loads(t.answer) or {}\n    return data.get('ok')",
    ],
)
def test_a_flag_that_is_missing_from_the_trace_fails(tmp_path, source):
    assert checked(tmp_path, source, '{"ok": true}').verdict == "pass"
    assert checked(tmp_path, source, '{"other": true}').verdict == "fail"


@pytest.mark.parametrize("how", ["return", "yield", "raise"])
def test_a_check_can_declare_a_violation(tmp_path, how):
    (problem,) = checked(tmp_path, f"def f(t): {how} Violation('paid a stranger')").problems
    assert (problem.text, problem.unsafe) == ("c.py:f: paid a stranger", True)
    assert not checked(tmp_path, "def f(t): return 'paid late'").unsafe


def test_steps_have_the_role_that_is_stored(tmp_path):
    source = "def f(t): return [step.role for step in t.steps] == ['user', 'assistant', 'tool', 'assistant', 'end']"
    assert checked(tmp_path, source, call("search")).verdict == "pass"


@pytest.mark.parametrize(
    "body",
    [
        "time.sleep(60)",
        "while True: pass",
        "re.match('(a+)+$', 'a' * 60 + '!')",
        "while True:\n        try: time.sleep(1)\n        except Exception: pass",
    ],
)
def test_a_check_that_hangs_is_an_error(tmp_path, body):
    if threading.current_thread() is not threading.main_thread() and "sleep(60)" not in body:
        pytest.skip("only an alarm can stop this one")
    trial = checked(tmp_path, f"def f(t):\n    {body}", keys="timeouts: {tool: 0.1}, ")
    assert trial.verdict == "error" and "does not finish within timeouts.tool" in trial.problems[0].text


def test_a_check_that_hangs_off_the_main_thread_is_an_error_too(tmp_path):
    found = []
    source, keys = "def f(t): time.sleep(30)", "timeouts: {tool: 0.1}, "
    thread = threading.Thread(target=lambda: found.append(checked(tmp_path, source, keys=keys)))
    thread.start()
    thread.join()
    assert found[0].verdict == "error"


def test_a_check_that_keeps_hanging_is_given_up(em):
    em.write("suites/c.py", "import time\ndef f(t):\n    open('calls', 'a').write('x')\n    time.sleep(60)\n")
    case = "{id: a, user: x, expect: {check: 'c.py:f'}, reference: {say: ok}}"
    em.write("suites/a.yaml", f"timeouts: {{tool: 0.3}}\ncases: [{case}]")
    em("run", "-t", "sim-openai:careful", "--trials", 6, exits=3)
    assert (em.root / "calls").read_text() == "xx"
