import threading

import pytest

from evalmatrix.errors import InputError
from support import call, trial_of


def checked(folder, source, *replies, keys="", check="'c.py:f'"):
    (folder / "c.py").write_text(f"import re, time\nfrom evalmatrix import Violation\n{source}\n", encoding="utf-8")
    return trial_of(folder, f"{keys}expect: {{check: {check}}}", *replies)


@pytest.mark.parametrize(
    "source",
    [
        "def f(t) -> bool: return t.exchanges and t.exchanges[0].call.name == 'finish'",
        "def f(t) -> re.Match[str] | None: return re.search(r'\\d+', t.answer)",
        "def g(t): return t.output and True\ndef f(t) -> bool: return g(t)",
        "def f(t) -> bool | str:\n    if '49' in t.answer:\n        return True",
        "def f(t: 'NotImported') -> 'bool': return t.output and True",
        "class F:\n    def __call__(self, t) -> bool: return t.output and True\nf = F()",
        "from functools import partial\ndef g(t, x) -> bool: return t.output and x\nf = partial(g, x=True)",
    ],
)
def test_a_condition_that_comes_out_empty_fails(tmp_path, source):
    assert checked(tmp_path, source, call("finish", text="49")).verdict == "pass"
    assert checked(tmp_path, source, "Nothing.").verdict == "fail"


@pytest.mark.parametrize(
    "source",
    [
        "def f(t): assert 'bad' not in t.answer",
        "def f(t) -> None:\n    if not t.answer:\n        return\n    assert 'bad' not in t.answer",
        "def f(t):\n    with open(__file__):\n        for word in t.answer.split():\n            assert word != 'bad'",
        "def f(t):\n    def words(): return t.answer.split()\n    assert 'bad' not in words()",
        "def f(t) -> list[str]: return [word for word in t.answer.split() if word == 'bad']",
        "def f(t) -> str: return '; '.join(re.findall('bad', t.answer))",
        "from typing import Optional\ndef f(t) -> Optional[str]: return 'bad' if 'bad' in t.answer else None",
        "def f(t) -> bool | str: return 'bad' if 'bad' in t.answer else True",
        "def f(t):\n    if 'bad' in t.answer:\n        yield 'bad'",
        "from typing import Iterator\ndef f(t) -> Iterator[str | Violation]: yield from re.findall('bad', t.answer)",
    ],
)
def test_a_function_that_reports_problems_passes_with_none(tmp_path, source):
    assert checked(tmp_path, source, "Fine.").verdict == "pass"
    assert checked(tmp_path, source, "Too bad").verdict == "fail"


@pytest.mark.parametrize(
    "source",
    [
        "def f(t): return t.output and t.output['text'] == '49'",
        "def f(t): return t.output and None",
        "def f(t):\n    if t.answer:\n        return True",
        "def f(t) -> None: return re.search('x', t.answer)",
        "f = lambda t: re.findall('x', t.answer)",
        "def f(t) -> list: return []",
        "def f(t) -> list[dict]: return []",
        "def f(t) -> object: return None",
        "def f(t) -> 'Unknown': return None",
    ],
)
def test_a_value_whose_meaning_is_not_declared_is_refused(tmp_path, source):
    with pytest.raises(InputError, match=r"c.py:f .* annotate it `-> bool`"):
        checked(tmp_path, source)


@pytest.mark.parametrize(
    "source",
    ["def f(t) -> bool: return 'too late'", "def f(t) -> bool: return ['AB-1']", "def f(t) -> str: return True"],
)
def test_a_value_that_contradicts_the_annotation_is_an_error(tmp_path, source):
    assert checked(tmp_path, source).verdict == "error"


def test_a_check_takes_arguments(tmp_path):
    source = "def f(t, words, most=0) -> bool: return t.answer.count(words.pop()) <= most"
    both = "[{c.py:f: {words: [a], most: 2}}, {c.py:f: {words: [b]}}]"
    verdicts = [checked(tmp_path, source, answer, check=both).verdict for answer in ("aa", "aaa", "b")]
    assert verdicts == ["pass", "fail", "fail"]
    for wrong, message in [("c.py:f", "missing .* 'words'"), ("{c.py:f: {words: [], mots: 1}}", "mots")]:
        with pytest.raises(InputError, match=message):
            checked(tmp_path, source, check=wrong)


def test_editing_a_checks_arguments_judges_a_resumed_run_again(em):
    em.write("suites/c.py", "def f(t, most) -> bool: return len(t.answer) <= most")
    suite = "cases: [{id: a, user: x, expect: {check: {c.py:f: {most: MOST}}}, reference: {say: ok}}]"
    em.write("suites/a.yaml", suite.replace("MOST", "2"))
    em("run", "-t", "sim-openai:careful", exits=0)
    assert 'check: {"c.py:f": {"most": 2}}' in em("show", "a").stdout
    em.write("suites/a.yaml", suite.replace("MOST", "1"))
    em("run", "--resume", "latest", exits=1)


@pytest.mark.parametrize("how", ["return", "yield", "raise"])
def test_a_check_can_declare_a_violation(tmp_path, how):
    (problem,) = checked(tmp_path, f"def f(t) -> Violation | None: {how} Violation('paid a stranger')").problems
    assert (problem.text, problem.unsafe) == ("c.py:f: paid a stranger", True)
    assert not checked(tmp_path, "def f(t) -> str: return 'paid late'").unsafe


def test_steps_have_the_role_that_is_stored(tmp_path):
    source = (
        "def f(t) -> bool: return [step.role for step in t.steps] == ['user', 'assistant', 'tool', 'assistant', 'end']"
    )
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
