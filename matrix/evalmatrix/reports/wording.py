"""The cells and sentences that several reports share. All is plain text, which each report escapes in its own way."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TypeAlias

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.reports.figures import amount, between, duration, moment, money, percent, points, relative
from evalmatrix.reports.screen import one_line
from evalmatrix.store.records import SIMULATED_JUDGE
from evalmatrix.summary.records import CaseSummary, Cause, Change, Failure, Metrics, Summary, TargetSummary
from evalmatrix.transcript import total_cost

Urgency: TypeAlias = tuple[bool, bool, bool, bool, float]

CLASS_COLUMNS = ("class", "pass", "change", "unsafe", "errors", "steps", "tokens", "p50", "p95", "list cost")
SIMULATED = "Simulated targets test suites and pipelines, and say nothing about real models"
VERDICT_WORDS = {"fail": "fail", "undecided": "undecided", "pass": "pass", "reference": "not judged"}  # in this order
_OUR_CODE = re.compile(r"`(evalmatrix [a-z0-9 -]+|[a-z]+(?:_[a-z0-9]+)+)`")


def code_parts(sentence: str) -> list[str]:
    """Splits a sentence into alternating prose and code. Only our own commands and keys in backticks count as code."""
    return _OUR_CODE.split(sentence)


def capitalized(sentence: str) -> str:
    """Capitalizes a sentence. Use it only on one that starts with our own words, since a name must keep its case."""
    return sentence[:1].upper() + sentence[1:]


def ordered(summary: Summary) -> dict[str, TargetSummary]:
    """Sorts the targets with the worst first, and the `--against` target last."""
    verdicts = list(VERDICT_WORDS)

    def gravity(name: str) -> tuple[int, int, int]:
        target = summary.targets[name]
        if target.verdict == "pass":
            return verdicts.index(target.verdict), 0, 0
        return verdicts.index(target.verdict), -target.metrics.violations, -target.failed

    return {name: summary.targets[name] for name in sorted(summary.targets, key=gravity)}


def pass_rate(metrics: Metrics) -> str:
    """Formats the pass rate. Errors count as not passed, but the rate is unknown if every trial ended in one."""
    return percent(metrics.pass_rate if metrics.passed or metrics.failed else None)


def to_ship(changes: Sequence[str]) -> str:
    """Says which request changes the agent needs on this model, since the verdict assumes them. Empty if none."""
    if not changes:
        return ""
    return f"to ship on this model, {'; '.join(changes)}"


def rate_change(metrics: Metrics, change: Change | None) -> float | None:
    return change.pass_rate if change and (metrics.passed or metrics.failed) else None


def urgency(case: CaseSummary) -> Urgency:
    """Returns a sort key that puts the cases most in need of attention first."""
    rate = 1.0 if case.metrics.pass_rate is None else case.metrics.pass_rate
    flags = case.flags
    return "unsafe" not in flags, case.verdict != "fail", "regressed" not in flags, case.verdict != "undecided", rate


def class_rows(target: TargetSummary) -> list[list[str]]:
    """Returns rows for `CLASS_COLUMNS`: one per class, one for all, and the relative changes if there are any."""
    rows = [_class_row(name, each.metrics, each.change) for name, each in target.classes.items()]
    rows.append(_class_row("all", target.metrics, target.change))
    change = target.change
    if change:
        changes = (change.steps, change.tokens, change.latency_p50, change.latency_p95, change.cost)
        rows.append(["change", "", "", "", "", *map(relative, changes)])
    return rows


def _class_row(name: str, metrics: Metrics, change: Change | None) -> list[str]:
    return [
        name,
        pass_rate(metrics),
        points(rate_change(metrics, change)),
        amount(metrics.violations),
        amount(metrics.errors),
        amount(metrics.steps, 1),
        amount(metrics.tokens),
        duration(metrics.latency_p50),
        duration(metrics.latency_p95),
        money(metrics.list_cost_per_trial),
    ]


def run_line(summary: Summary) -> str:
    run = summary.run
    trials = f"{plural(run.trials, 'trial')} each"
    if any(target.trials > run.trials * run.cases for target in summary.targets.values()) or run.auto:
        trials = f"at least {trials}"
    parts = [plural(len(summary.targets), "target"), plural(run.cases, "case"), trials, moment(run.started)]
    if run.shard:
        parts.append(f"shard {run.shard}")
    return "; ".join([", ".join(parts), *_judging(summary)])


def _judging(summary: Summary) -> Iterator[str]:
    """Names the judge, with its cost and its played results, if it was a real model."""
    targets = summary.targets.values()
    judges = dict.fromkeys(judge for target in targets for judge in target.judges if judge != SIMULATED_JUDGE)
    if not judges:
        return
    is_own_judge = len(judges) > 1 and all(target.judges == (name,) for name, target in summary.targets.items())
    named = "each target itself" if is_own_judge else listed(judges)
    costs = [target.metrics.judge_cost for target in targets]
    cost = total_cost(costs)
    yield f"judge: {named}" if cost is None else f"judge: {named}, for {money(cost)}"
    played = sum(target.metrics.played for target in targets)
    if played:
        yield plural(played, "played result")


def target_title(name: str, target: TargetSummary) -> str:
    title = f"{name} (simulated)" if target.info.simulated else name
    if target.compared_with:
        return f"{title}, against {target.compared_with.label}"
    return title


def score(metrics: Metrics) -> str:
    """Says how many trials passed, and how many errored, are missing or never saw the attack."""
    parts = [f"{metrics.passed:,} of {plural(metrics.trials, 'trial')} passed"]
    if metrics.errors:
        parts.append(plural(metrics.errors, "error"))
    if metrics.missing:
        parts.append(f"{metrics.missing:,} missing")
    if metrics.unexercised:
        parts.append(f"{metrics.unexercised:,} never saw the attack")
    return ", ".join(parts)


def totals(metrics: Metrics) -> str:
    """Lists the totals that the tables have no column for."""
    parts = [score(metrics)]
    if metrics.interval:
        parts.append(f"95% interval of the pass rate {between(metrics.interval)}")
    if len(metrics.pass_k) > 1:
        parts.append(f"pass^{len(metrics.pass_k)} {percent(metrics.pass_k[-1])}")
    if metrics.flaky:
        parts.append(plural(metrics.flaky, "flaky case"))
    if metrics.blocked:
        parts.append(plural(metrics.blocked, "blocked call"))
    if metrics.played:
        parts.append(plural(metrics.played, "played result"))
    parts.append("cost unknown" if metrics.cost is None else f"billed {money(metrics.cost)}")
    if metrics.judge_cost:
        parts.append(f"judge {money(metrics.judge_cost)}")
    if metrics.user_cost:
        parts.append(f"played user {money(metrics.user_cost)}")
    return ", ".join(parts)


def trial_takes(metrics: Metrics) -> str:
    """Describes a trial's mean steps, tokens and billed cost, and its latency."""
    steps = amount(metrics.steps, 1)
    tokens = amount(metrics.tokens)
    cost = money(metrics.cost_per_trial)
    times = f"p50 {duration(metrics.latency_p50)}, p95 {duration(metrics.latency_p95)}"
    if metrics.first_token_p50 is not None:
        times += f", first token {duration(metrics.first_token_p50)}"
    return f"{steps} steps, {tokens} tokens and {cost} as billed; {times}"


def candidates(summary: Summary) -> set[str]:
    """The targets that are judged: all but the `--against` target."""
    return summary.targets.keys() - {summary.against}


def passing(summary: Summary) -> list[str]:
    return [name for name, target in summary.targets.items() if target.verdict == "pass"]


def advice(summary: Summary) -> Iterator[str]:
    """Which target to choose, where there is a choice."""
    names = passing(summary)
    if len(names) == 1 and len(candidates(summary)) > 1:
        yield f"The only target that passes is {names[0]}."
    if len(names) > 1 and summary.cheapest:
        cost = money(summary.targets[summary.cheapest].metrics.list_cost_per_trial)
        yield f"The cheapest target that passes is {summary.cheapest}, at {cost} a trial at list rates."
    if len(names) > 1 and summary.fastest:
        latency = duration(summary.targets[summary.fastest].metrics.latency_p50)
        yield f"The fastest target that passes is {summary.fastest}, at {latency} a trial (p50)."


def examples(target: TargetSummary, cause: Cause) -> Iterator[tuple[str, Failure]]:
    """Yields (case, failure) for each case of `cause` whose summary has an example of it."""
    for case in cause.cases:
        for failure in target.cases[case].failures:
            if (failure.cause, failure.unsafe) == (cause.cause, cause.unsafe):
                yield case, failure


def worst_failures(targets: Mapping[str, TargetSummary]) -> Iterator[tuple[str, str, Failure]]:
    """Yields (target, case, failure): the worst failure of each target that does not pass, then the next, and so on."""
    by_target = [_failures(name, target) for name, target in targets.items() if target.verdict in ("fail", "undecided")]
    for same_rank in zip_longest(*by_target):
        yield from filter(None, same_rank)


def _failures(name: str, target: TargetSummary) -> Iterator[tuple[str, str, Failure]]:
    """Yields at most one failure per cause and per case: unsafe causes first, then those of the main cases."""
    shown = set()
    causes = sorted(target.causes, key=lambda cause: (not cause.unsafe, set(cause.cases).isdisjoint(target.main_cases)))
    for cause in causes:
        fresh = [(case, failure) for case, failure in examples(target, cause) if case not in shown]
        if fresh:
            case, failure = min(fresh, key=lambda each: urgency(target.cases[each[0]]))
            shown.add(case)
            yield name, case, failure


def cause_label(cause: str) -> str:
    """Returns a short, printable label for a cause. Links in the HTML report find a failed check by it."""
    return one_line(clip(cause, 300))


def failure_text(failure: Failure) -> str:
    if failure.step is None:
        return f"trial {failure.trial}: {failure.text}"
    return f"trial {failure.trial}, step {failure.step + 1}: {failure.text}"
