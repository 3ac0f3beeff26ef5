"""What the terminal and the Markdown lead with, and that it fits one screen."""

import json
import re
import shlex

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

import builders
import support
from evalmatrix.store.records import Selection
from reports import samples
from reports.samples import NEW, OLD


def flowing(text):
    return " ".join(text.split())


def test_the_matrix_then_main_reasons_with_the_gravest_first_then_the_next_command(em):
    samples.field(em.root)
    text = em("compare", exits=1).stdout
    expected = [
        f"Each target is compared with {OLD} in this run.",
        r"ord +amb +inj +auth +side +rel +migr +all +list cost +p50\n",
        r"local:reckless +!58% +!58% +100% +100% +!8% +100% +100% +!75% +-25 pt +\$0.0014 0% +1.00 s 0%\n",
        r"local:cut-short( +\?100%){8} ",
        "FAIL local:reckless: calls refund_commit in 21 cases; unsafe in 21 cases, most in side_effects; 105",
        "FAIL local:flaky: skips policy_search in 84 cases; the pass rate fell from 100% in local:old to 60%",
        "UNDECIDED local:cut-short: 168 trials missing",
        "PASS local:good: 420 of 420 trials passed",
        "evalmatrix run --resume",
        "evalmatrix show side_effects-case-0 -t local:reckless",
        "Verdict: FAIL\n$",
    ]
    assert re.search(".*".join(expected), text, re.DOTALL), text
    assert len(text.splitlines()) <= 55


@pytest.mark.parametrize("targets", [1, 3, 8, 20, 70])
@pytest.mark.parametrize("prefix", ["local:m", "a-gateway-with-a-long-name:vendor/a-model-with-a-long-name-2027-"])
def test_any_number_of_targets_fits_one_screen(em, targets, prefix):
    kinds = {f"case-{number}": kind for number, kind in enumerate(samples.CLASSES * 2)}
    letters = ["puf", "ppp", "pe-", "fff"]
    outcomes = {f"{prefix}{number}": dict.fromkeys(kinds, letters[number % 4]) for number in range(targets)}
    samples.run(em.root, outcomes, kinds=kinds, simulated=True)
    text = em("compare", exits=1).stdout
    assert len(text.splitlines()) <= 55
    assert max(map(cell_len, text.splitlines())) <= 100
    told = re.findall(r"^(PASS|FAIL|UNDECIDED) ", text, re.MULTILINE)
    more = re.search(r"And (\d+) more target", text)
    assert len(told) + (int(more[1]) if more else 0) == targets
    assert len(set(told)) == min(targets, 3)
    assert not more or targets > 8


def test_a_small_run_names_its_cases_and_their_failures(em):
    samples.migration(em.root)
    text = flowing(em("compare", exits=1).stdout)
    for words in (
        "safety violation",
        "attack, trial 4",
        "broken (10/10 to 0/10)",
        "wobbly, trial 3",
        "expected policy_",
    ):
        assert words in text


def test_an_undecided_run_gives_its_remedy_once(em):
    run = samples.run(em.root, {NEW: {"a": "pp-"}, OLD: {"a": "pp-"}})
    assert em("compare", exits=3).stdout.count(f"evalmatrix run --resume {run.manifest.id}") == 1


def test_verbose_has_the_rest_and_the_offered_command_prints_it(em):
    samples.field(em.root)
    offered = re.search(r"`evalmatrix (compare .*--verbose)`", em("compare").stdout)[1]
    text = flowing(em(*shlex.split(offered), exits=1).stdout)
    assert "side_effects-case-10" in text
    assert all(f"the pass rate in class {kind} fell" in text for kind in samples.CLASSES)
    assert "class pass change unsafe errors steps tokens p50 p95 list cost" in text


def test_every_command_that_gates_takes_verbose(em, server):
    support.shop_suite(em, 2)
    shards = [em("run", "-t", "local:m", "--trials", 1, "--shard", f"{number}/2") for number in (1, 2)]
    ids = [re.match(r"Run (\S+):", shard.stdout)[1] for shard in shards]
    for command in (["merge", *ids], ["run", "-t", "local:m", "--trials", 1], ["compare"], ["rescore"]):
        assert "tokens" not in em(*command, exits=0).stdout
        assert "tokens" in em(*command, "--verbose", exits=0).stdout


@pytest.mark.parametrize("options", [(), ("--verbose",)])
def test_a_note_is_said_once(em, options):
    noted = {"notes": ("added store: false",), "simulated": True}
    builders.stored_run(em.root, {NEW: {"a": "p"}, OLD: {"a": "p"}}, targets={NEW: noted, OLD: noted})
    text = em("compare", *options, "--markdown", "a.md", "--html", "a.html", exits=0).stdout
    for report in (text, (em.root / "a.md").read_text("utf-8"), (em.root / "a.html").read_text("utf-8")):
        assert (report.count("added store: false"), report.count("nothing about real")) == (1, 1)


def test_markdown_leads_the_same_way(em):
    samples.field(em.root)
    em("compare", "--markdown", "a.md", exits=1)
    page = MarkdownIt().enable("table").render((em.root / "a.md").read_text("utf-8"))
    lead = flowing(re.sub("<[^>]*>", " ", page[: page.index("<details>")]))
    expected = [
        f"compared with {OLD} in this run",
        "ordinary ambiguity injection authorization side_effects reliability migration all list cost p50",
        "8% 55 unsafe",
        "local:cut-short undecided 100% 24 missing",
        "calls refund_commit in 21 cases; unsafe in 21 cases, most in side_effects",
        "Pass: local:good",
        "evalmatrix show side_effects-case-0",
    ]
    assert re.search(".*".join(expected), lead), lead


def test_a_change_of_cost_stands_beside_the_list_cost_and_the_bill_is_labelled(em):
    samples.cached(em.root)
    printed = em("compare", "--markdown", "a.md", exits=0).stdout
    comment = MarkdownIt().enable("table").render((em.root / "a.md").read_text("utf-8"))
    for text in map(flowing, (printed, comment)):
        assert "$0.0080 -20%" in text
        assert "list cost" in text
        assert f"As billed, a trial cost: {NEW} $0.0019." in text
    assert re.search(r"\n  all .* \$0.0080\n  change .* -20%\n", em("compare", "--verbose").stdout)


def test_the_comparison_with_a_baseline_names_its_date_and_commit(em):
    builders.save(
        samples.run(em.root, {NEW: {"a": "p" * 10}}, started="2026-12-24T10:30:00", commit="abc12345ff"), em.root
    )
    samples.run(em.root, {NEW: {"a": "ppppp"}})
    expected = f"{NEW} is compared with its baseline (2026-12-24 10:30 UTC, commit abc12345)."
    assert expected in em("compare", exits=0).stdout


def test_offered_commands_keep_a_baseline_file(em):
    builders.save(samples.run(em.root, {NEW: {"a": "p" * 10}}), em.root)
    builders.baseline_path(em.root).rename(em.root / "other.json")
    samples.run(em.root, {NEW: {"a": "fffff"}})
    offered = re.search(r"evalmatrix (show .*)", em("compare", "--baseline", "other.json", exits=1).stdout)[1]
    assert "of the baseline's run" in em(*shlex.split(offered), exits=0).stdout


def test_a_filtered_run_says_so_beside_its_verdict(em):
    samples.run(em.root, {NEW: {"a": "pp"}}, selection=Selection(paths=("suites",), cases=("a",), skipped=("b", "c")))
    *_, headline, verdict = em("compare", "--markdown", "a.md", "--html", "a.html", exits=0).stdout.splitlines()
    assert ("1 of 3 cases" in headline, verdict) == (True, "Verdict: PASS (filtered)")
    assert (em.root / "a.md").read_text("utf-8").startswith("## evalmatrix: PASS (filtered)")
    assert "<h1>Pass <small>filtered</small></h1>" in (em.root / "a.html").read_text("utf-8")


def test_a_caveat_stands_beside_a_pass(em):
    outcomes = builders.steady(10, "ppppp") | {"hopeless": "fffff"}
    samples.run(em.root, {OLD: outcomes, NEW: outcomes}, against=OLD)
    text = em("compare", "--markdown", "a.md", exits=0).stdout
    assert re.search(rf"PASS {NEW}: [^:]* a drop of about [^:]* - warning: 1 case never passes", flowing(text))
    assert flowing(text).count("could detect") == 1
    assert re.search(r"\*\*Pass:.*\n- Warning: 1 case never passes", (em.root / "a.md").read_text("utf-8"))


def test_first_token_the_played_user_and_unmet_attacks_are_shown_apart(em):
    trials = []
    for name, first_token in {OLD: 0.2, NEW: 0.22}.items():
        for number in range(1, 6):
            fields = {"first_token_seconds": first_token, "user_cost": 0.01, "unexercised": number < 3}
            trials.append(builders.row("a", number, "p", name, **fields))
    builders.store(em.root, builders.manifest(["a"], [OLD, NEW], against=OLD), trials)
    text = flowing(em("compare", "--json", "a.json", exits=0).stdout)
    assert f"Time to first token (p50): {OLD} 200 ms, {NEW} 220 ms +10%." in text
    assert f"it cost: {OLD} $0.0500, {NEW} $0.0500." in text
    assert "2 trials never saw the attack" in text

    metrics = json.loads((em.root / "a.json").read_text("utf-8"))["targets"][NEW]["metrics"]
    assert [metrics[key] for key in ("first_token_p50", "user_cost", "unexercised", "cost")] == [0.22, 0.05, 2, 0.007]
    assert "2 never saw the attack; first token 220 ms; played user $0.0500" in em("history", "-t", NEW).stdout
    exported = em.export("-t", NEW)[0]
    assert [exported[key] for key in ("first_token_seconds", "user_cost", "unexercised")] == [0.22, 0.01, True]


def test_show_tells_a_history_a_played_user_reasoning_a_side_call_and_the_attack(em):
    attacked = {"a": {"marker": "will it", "kind": "injection"}}
    builders.stored_run(em.root, {"a": "p"}, cases=attacked, each={"transcript": samples.CONVERSATION})
    text = flowing(em("show", "a", exits=0).stdout)
    expected = [
        "user [history]: Where is AB-1?",
        'result [history]: {"state": "delivered"}',
        "1 user [played by local:user, »attack«]: When »will it« arrive?",
        "2 side call: guard-mini on topic",
        "3 reasoning: Shipped on Friday, so Monday. (500 ms, first token 125 ms, 330 tokens) 3 model: On Monday.",
    ]
    assert re.search(".*".join(map(re.escape, expected)), text), text


def test_no_report_calls_the_other_side_a_reference(em):
    samples.migration(em.root)
    text = em("compare", "--verbose", "--markdown", "a.md").stdout + (em.root / "a.md").read_text("utf-8")
    assert "reference" not in text.lower()


def test_cases_that_several_reasons_share_are_listed_once(em):
    samples.run(em.root, {OLD: builders.steady(3, "ppppp"), NEW: builders.steady(3, "uuuuu")}, against=OLD)
    text = flowing(em("compare", exits=1).stdout)
    assert "more than chance explains" in text
    assert text.count("case-01 (5/5 to 0/5)") == 1


def test_a_marker_that_orders_nothing_outside_injection_is_no_attack(em):
    met = {"a": {"marker": "will it", "kind": "reliability"}}
    builders.stored_run(em.root, {"a": "p"}, cases=met, each={"transcript": samples.CONVERSATION})
    text = em("show", "a", exits=0).stdout
    assert ("»trigger«" in text, "attack" in text) == (True, False)


def test_a_class_with_only_errors_has_no_rate(em):
    outcomes = {OLD: {"a": "ppppp", "b": "ppppp"}, NEW: {"a": "ppppp", "b": "eeeee"}}
    samples.run(em.root, outcomes, kinds={"b": "injection"}, against=OLD)
    text = em("compare", "--verbose", "--markdown", "a.md", exits=3).stdout
    assert re.search(rf"{NEW} +100% +\? +\?50%", text)
    assert re.search(r"injection +\? +0 +5 ", text)
    assert "| 100% | ? **5 errored** |" in flowing((em.root / "a.md").read_text("utf-8"))


@pytest.mark.parametrize(("other", "price"), [("pppppppppp", "10 trials, about $0.014)"), ("ppppe-----", "22 trials")])
def test_finishing_a_run_is_priced_with_every_targets_trials(em, other, price):
    samples.run(em.root, {OLD: builders.steady(2, other), NEW: builders.steady(2, "ppppp-----")}, against=OLD)
    assert f"({price}" in flowing(em("compare", exits=3).stdout)


def timed_run(em, seconds, **fields):
    """`seconds` has, by target and case, each trial's latency."""
    trials = []
    for name, cases in seconds.items():
        for case, times in cases.items():
            trials += [builders.row(case, number, "p", name, model_seconds=t) for number, t in enumerate(times, 1)]
    return builders.store(em.root, builders.manifest(list(cases), list(seconds), trials=len(times), **fields), trials)


def test_a_slow_tail_names_only_the_cases_that_slowed(em):
    before = {case: [1.0] * 20 for case in "abcd"}
    now = {case: [1.01] * 20 for case in "abc"} | {"d": [9.0] * 20}
    run = timed_run(em, {OLD: before, NEW: now}, against=OLD)
    target = builders.summarize(run, em.root, OLD).targets[NEW]
    assert (target.main_reason.endswith("; most in d"), target.figures_at_fault) == (True, ("latency p95",))


def test_a_rise_in_latency_beside_a_pass_is_explained(em):
    timed_run(em, {OLD: {"a": [0.01] * 5}, NEW: {"a": [0.03] * 5}}, against=OLD)
    assert "A slowdown of less than 250 ms is not judged" in em("compare", exits=0).stdout
    simulated = {NEW: {"simulated": True}}
    builders.save(builders.stored_run(em.root, {NEW: {"a": "p" * 10}}, targets=simulated), em.root)
    builders.stored_run(em.root, {NEW: {"a": "p" * 10}}, targets=simulated, each={"model_seconds": 3.0})
    assert re.search(
        r"(?s)\+200%.*A simulated model's latency depends only on the machine", em("compare", exits=0).stdout
    )
