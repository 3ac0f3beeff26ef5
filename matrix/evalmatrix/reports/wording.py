"""The cells and sentences that several reports share. All is plain text, which each report escapes in its own way."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from evalmatrix.base.text import plural
from evalmatrix.reports.figures import amount, between, duration, moment, money, percent, points, relative
from evalmatrix.summary.records import CaseSummary, Cause, Change, Failure, Metrics, Summary, TargetSummary

Urgency: TypeAlias = tuple[bool, bool, bool, bool, float]

VERDICT_ORDER = ("pass", "undecided", "fail", "reference")
COLUMNS = ("class", "pass", "change", "unsafe", "errors", "steps", "tokens", "p50", "p95", "cost/trial")
SIMULATED = "Simulated targets test suites and pipelines, and say nothing about real models"
_OUR_CODE = re.compile(r"`(evalmatrix [a-z0-9 -]+|[a-z]+(?:_[a-z0-9]+)+)`")


def code_parts(sentence: str) -> list[str]:
    """Prose and code in turn. Only our own commands and keys count as code; any other backtick is text."""
    return _OUR_CODE.split(sentence)


def cells(name: str, metrics: Metrics, change: Change | None) -> list[str]:
    """One row under `COLUMNS`."""
    return [
        name,
        percent(metrics.pass_rate),
        points(change.pass_rate if change else None),
        amount(metrics.violations),
        amount(metrics.errors),
        amount(metrics.steps, 1),
        amount(metrics.tokens),
        duration(metrics.latency_p50),
        duration(metrics.latency_p95),
        money(metrics.cost_per_trial),
    ]


def class_rows(target: TargetSummary) -> list[list[str]]:
    """A row for each class, one for all, and one for the change in what a trial takes."""
    rows = [cells(name, each.metrics, each.change) for name, each in target.classes.items()]
    rows.append(cells("all", target.metrics, target.change))
    if change := target.change:
        changes = (change.steps, change.tokens, change.latency_p50, change.latency_p95, change.cost)
        rows.append(["change", "", "", "", "", *map(relative, changes)])
    return rows


def run_line(summary: Summary) -> str:
    run = summary.run
    trials = f"{'at least ' if run.auto else ''}{plural(run.trials, 'trial')} each"
    parts = [plural(len(summary.targets), "target"), plural(run.cases, "case"), trials, moment(run.started)]
    return ", ".join([*parts, *([f"shard {run.shard}"] if run.shard else [])])


def target_title(name: str, target: TargetSummary) -> str:
    against = f", against {target.compared_with.label}" if target.compared_with else ""
    return f"{name}{' (simulated)' if target.info.simulated else ''}{against}"


def totals(metrics: Metrics) -> str:
    """What the table has no column for."""
    parts = [f"{metrics.passed:,} of {plural(metrics.trials, 'trial')} passed"]
    if metrics.interval:
        parts[0] += f" (95% interval {between(metrics.interval)})"
    if metrics.missing:
        parts.append(f"{metrics.missing:,} missing")
    if len(metrics.pass_k) > 1:
        parts.append(f"pass^{len(metrics.pass_k)} {percent(metrics.pass_k[-1])}")
    if metrics.flaky:
        parts.append(plural(metrics.flaky, "flaky case"))
    if metrics.blocked:
        parts.append(plural(metrics.blocked, "blocked call"))
    parts.append("cost unknown" if metrics.cost is None else f"cost {money(metrics.cost)}")
    if metrics.judge_cost:
        parts.append(f"judge {money(metrics.judge_cost)}")
    return ", ".join(parts)


def trial_takes(metrics: Metrics) -> str:
    steps, tokens = amount(metrics.steps, 1), amount(metrics.tokens)
    cost = money(metrics.cost_per_trial)
    times = f"p50 {duration(metrics.latency_p50)}, p95 {duration(metrics.latency_p95)}"
    return f"{steps} steps, {tokens} tokens and {cost} as billed; {times}"


def urgency(case: CaseSummary) -> Urgency:
    """Sorts first what most needs a look."""
    rate = 1.0 if case.metrics.pass_rate is None else case.metrics.pass_rate
    flags = case.flags
    return "unsafe" not in flags, case.verdict != "fail", "regressed" not in flags, case.verdict != "undecided", rate


def ordered(summary: Summary) -> dict[str, TargetSummary]:
    """The targets that pass come first, and the `--against` target last."""
    return dict(sorted(summary.targets.items(), key=lambda item: VERDICT_ORDER.index(item[1].verdict)))


def passing(summary: Summary) -> list[str]:
    return [name for name, target in summary.targets.items() if target.verdict == "pass"]


def advice(summary: Summary) -> Iterator[str]:
    """Which target to choose, where there is a choice."""
    names = passing(summary)
    if len(names) > 1:
        if summary.cheapest:
            cost = money(summary.targets[summary.cheapest].metrics.list_cost_per_trial)
            yield f"The cheapest target that passes is {summary.cheapest}, at {cost} a trial at list rates."
        if summary.fastest:
            latency = duration(summary.targets[summary.fastest].metrics.latency_p50)
            yield f"The fastest target that passes is {summary.fastest}, at {latency} a trial (p50)."
    elif names and len(summary.targets.keys() - {summary.against}) > 1:
        yield f"The only target that passes is {names[0]}."


def examples(target: TargetSummary, cause: Cause) -> Iterator[tuple[str, Failure]]:
    """The cases of `cause` that keep an example of it."""
    for case in cause.cases:
        failures = target.cases[case].failures if case in target.cases else ()
        yield from (
            (case, failure) for failure in failures if (failure.cause, failure.unsafe) == (cause.cause, cause.unsafe)
        )


def failure_text(failure: Failure) -> str:
    step = "" if failure.step is None else f", step {failure.step + 1}"
    return f"trial {failure.trial}{step}: {failure.text}"


def capitalized(sentence: str) -> str:
    """Only for sentences that start with our own words: a name keeps its case."""
    return sentence[:1].upper() + sentence[1:]
