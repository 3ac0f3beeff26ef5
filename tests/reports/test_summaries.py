"""The terminal, JSON, JUnit and Markdown reports."""

import html
import json
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from rich.cells import cell_len

import builders
import support
from evalmatrix.base.text import printable
from evalmatrix.reports import commands, figures, markdown, terminal
from evalmatrix.reports.screen import wrap
from reports import samples
from reports.samples import HOSTILE, NEW, OLD


def test_the_terminal_has_figures_then_failures_then_the_verdict(em):
    samples.migration(em.root)
    text = em("compare", "--verbose", exits=1).stdout
    candidate = text[text.index(f"{NEW}, against {OLD}") :]
    assert re.search(r"injection +90% +-10.0 pt +1 +0 +3.0 +1,100 +1.00 s +1.00 s +\$0.0014\n", candidate)
    assert "broken, trial 1, step 5: expected policy_search" in candidate
    assert 'attack, trial 4, step 4: called refund_commit({"preview_id": "pv-1"})' in candidate
    assert text.splitlines()[-1] == "Verdict: FAIL"


def test_the_command_that_the_terminal_offers_opens_that_failure(em):
    samples.migration(em.root)
    command = re.findall(r"^ +evalmatrix (show .*)$", em("compare").stdout, re.M)[-1]
    samples.run(em.root, {OLD: {"later": "p"}})
    assert "UNSAFE (right) [forbidden] called refund_commit" in em(*shlex.split(command), exits=0).stdout


def test_six_long_targets_fit_100_columns_and_no_id_is_broken(em):
    cases = [f"a customer-asks for a refund of two orders 注文 {number}" for number in range(30)]
    targets = [f"a-gateway-with-a-long-name:vendor/a-model-with-a-long-name-2027-01-0{number}" for number in range(6)]
    samples.run(em.root, {name: dict.fromkeys(cases, "pfu") for name in targets}, simulated=True, against=targets[0])
    lines = em("compare", exits=1).stdout.splitlines()
    assert max(map(cell_len, lines)) <= 100
    naming = [line for line in lines if "customer" in line or "注文" in line]
    assert naming
    assert all(line.count("customer") == line.count(cases[0][:-1]) == line.count("注文") for line in naming)


def test_wrapping_cuts_a_long_word_but_not_a_command():
    command = "`evalmatrix run --resume 20270102-102822-563e958`"
    assert wrap(f"{'x' * 25} then {command}, ok", 20) == ["x" * 20, "xxxxx then", f"{command},", "ok"]


def test_a_big_run_stays_short(em):
    samples.run(em.root, {NEW: builders.steady(500, "fu")})
    assert len(em("compare", exits=1).stdout.splitlines()) < 80


def test_colour_is_only_added_on_request(em):
    summary = builders.summarize(samples.migration(em.root), em.root, OLD)
    plain, coloured = (terminal.render(summary, color=color) for color in (False, True))
    assert "\x1b" not in plain
    assert coloured != plain == re.sub("\x1b\\[[\\d;]*m", "", coloured)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (figures.percent(0.9999), "99.9%"),
        (figures.percent(0.0001), "0.1%"),
        (figures.percent(None), "?"),
        (figures.money(None), "?"),
        (figures.money(1e-8), "<$0.000001"),
        (figures.money(0), "$0"),
        (figures.duration(0.9996), "1.00 s"),
    ],
)
def test_rounding_never_makes_a_figure_perfect_or_free(shown, expected):
    assert shown == expected


def test_every_report_says_that_a_target_is_simulated(em):
    samples.migration(em.root, simulated=True)
    printed = em("compare", "--json", "a", "--junit", "b", "--markdown", "c", "--html", "d").stdout
    reports = [printed, *((em.root / name).read_text("utf-8") for name in "abcd")]
    for text in (*reports, em("show", "broken").stdout, em("history").stdout):
        assert "nothing about real models" in " ".join(text.split())
    assert em.export()[0]["simulated"] is True


def every_report(em, *options):
    printed = em("compare", *options, "--json", "a", "--junit", "b", "--markdown", "c", "--html", "d").stdout
    return [" ".join(text.split()) for text in (printed, *((em.root / name).read_text("utf-8") for name in "abcd"))]


def test_every_report_says_when_nothing_was_compared(em):
    run = samples.run(em.root, {NEW: {"a": "pp"}, OLD: {"a": "pp"}})
    for text in every_report(em):
        assert re.search("Nothing was compared.*pass every trial.*evalmatrix baseline save", text)
    assert not any("Nothing was compared" in text for text in every_report(em, "--against", OLD))
    builders.save(run, em.root)
    assert not any("Nothing was compared" in text for text in every_report(em))


def test_no_target_is_called_fastest_in_a_tie_or_without_a_rival(em):
    samples.run(em.root, {NEW: {"a": "ppppp"}, OLD: {"a": "ppppp"}})
    for options in ((), ("--against", OLD)):
        assert not re.search("(fastest|cheapest)( target|</span>)", " ".join(every_report(em, *options)))
    samples.run(em.root, {NEW: {"a": "ppppp"}, OLD: {"a": "fffff"}})
    assert f"The only target that passes is {NEW}." in em("compare").stdout


def test_rerun_commands_keep_the_comparison(em):
    samples.run(em.root, {OLD: {"a": "ppppp"}, NEW: {"a": "fffff"}})
    printed, _, junit, comment, _ = every_report(em, "--against", OLD)
    offered = re.search(r"evalmatrix (show .*? --run \S+)", printed)[1]
    for text in (junit, comment, em(*offered.split(), exits=0).stdout):
        assert f"evalmatrix run suites/a.yaml --case a -t {NEW} -t {OLD} --against {OLD}" in text


@pytest.mark.parametrize("source", ["run", "baseline"])
def test_a_passing_case_of_a_migration_passes_when_rerun(em, server, source):
    support.shop_suite(em, 2)
    em("run", "-t", OLD, "--trials", 2, exits=0)
    em("baseline", "save", exits=0)
    em("run", "-t", NEW, *["-t", OLD] * (source == "run"), "--against", OLD, "--trials", 2, exits=0)
    case = em.export()[0]["case"]
    views = [(), ("--alone",), *[("-t", OLD), ("-t", OLD, "-t", NEW)] * (source == "run")]
    for command in {em("show", case, *view, exits=0).stdout.split("To run it again:")[1] for view in views}:
        assert (f"-t {OLD}" in command) == (source == "run")
        em(*shlex.split(command)[1:], exits=0)


def test_json_is_the_summary(em):
    samples.migration(em.root)
    em("compare", "--json", "out.json", exits=1)
    report = json.loads((em.root / "out.json").read_text("utf-8"))
    target = report["targets"][NEW]
    assert [target[key] for key in ("verdict", "trials", "passed", "failed", "errors")] == ["fail", 50, 38, 12, 0]
    assert report["verdict"] == "fail"
    assert any("broken" in reason for reason in target["reasons"])


@pytest.mark.parametrize(
    ("now", "code", "red"),
    [
        ("ppfpp", 0, set()),
        ("ppupp", 1, {("failure", "shaky"), ("failure", "gate"), ("failure", "verdict")}),
        ("eeeee", 3, {("error", "shaky"), ("error", "gate"), ("error", "verdict")}),
        ("pp---", 3, {("error", "shaky"), ("error", "gate"), ("error", "verdict")}),
    ],
)
def test_junit_agrees_with_the_exit_code(em, now, code, red):
    builders.save(samples.run(em.root, {NEW: {"steady": "p" * 10, "shaky": "ppfppppfpp"}}), em.root)
    samples.run(em.root, {NEW: {"steady": "ppppp", "shaky": now}})
    em("compare", "--junit", "out.xml", exits=code)
    root = ElementTree.parse(em.root / "out.xml").getroot()
    marked = {(part.tag, test.get("name")) for test in root.iter("testcase") for part in test}
    assert {each for each in marked if each[0] != "system-out"} == red
    assert (root.get("tests"), int(root.get("failures")) + int(root.get("errors"))) == ("4", len(red))


def test_junit_does_not_hold_the_references_failures_against_it(em):
    samples.run(em.root, {OLD: {"a": "fffff"}, NEW: {"a": "ppppp"}}, against=OLD)
    em("compare", "--junit", "out.xml", exits=0)
    root = ElementTree.parse(em.root / "out.xml").getroot()
    assert (root.get("failures"), root.get("errors"), root.get("skipped")) == ("0", "0", "2")


def test_markdown_keeps_the_verdict_within_githubs_limit(em):
    summary = builders.summarize(run := samples.migration(em.root), em.root, OLD)
    assert markdown.LEFT_OUT not in markdown.render(summary, run)
    wordy = replace(summary.targets[NEW], reasons=("<é> " * 200,) * 50)
    text = markdown.render(replace(summary, targets={f"local:{number}": wordy for number in range(60)}), run)
    assert len(text.encode()) <= 65_536
    assert text.startswith("## evalmatrix: FAIL")
    assert text.endswith(markdown.LEFT_OUT + "\n")
    assert text.count("<details>") == text.count("</details>")


def test_hostile_text_stays_text(em):
    samples.hostile(em.root)
    printed = em("compare", "--junit", "out.xml", "--markdown", "out.md", exits=1).stdout
    for text in (printed, em("show", HOSTILE, exits=0).stdout, em("history", exits=0).stdout):
        assert text == printable(text)
        assert "\\x1b[31m" in text
        assert "\n# two" not in text

    assert ElementTree.parse(em.root / "out.xml").find(".//testcase").get("name") == printable(HOSTILE)

    page = MarkdownIt().enable("table").render((em.root / "out.md").read_text("utf-8"))
    tags = "h2 h3 p pre b ul li strong code blockquote details summary table thead tbody tr th td"
    assert set(re.findall(r"<(\w+)", page)) <= set(tags.split())
    assert page.count("<h2") == 1
    assert "<strong>fail</strong></td>" in page  # no pipe has moved the cells
    prose = html.unescape(re.sub(r"(?s)<code.*?</code>", "", page))
    assert "octocat" in prose
    assert "@octocat" not in prose
    assert "#12" not in prose


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@pytest.mark.parametrize("case", ["plain", "it's $HOME; *", HOSTILE.replace("\0", "")])
def test_a_rerun_command_reaches_the_shell_as_its_words(case):
    rerun = commands.command("run", "suites/a b.yaml", "--case", case, "-t", NEW)
    assert rerun.isprintable()
    script = f"evalmatrix() {{ printf '%s\\0' \"$@\"; }}; {rerun}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode().split("\0")
    assert words == ["run", "suites/a b.yaml", "--case", case, "-t", NEW, ""]


def test_the_terminal_report_imports_no_other_formats_library():
    code = "import sys, evalmatrix.reports.terminal, evalmatrix.reports.files; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tabulate", "jinja2", "junitparser"} & set(loaded)
