"""Suggests the cheapest command that can resolve a verdict, with its price."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.text import dollars, plural
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.measures import COST
from evalmatrix.gate.stats import Table, mean
from evalmatrix.gate.tally import Tally, known
from evalmatrix.gate.verdicts import MOST_NAMED, Remedy
from evalmatrix.store.runs import MAX_TRIALS

SAVE = "evalmatrix baseline save"
BASELINE_TRIALS = 10  # per case: enough to detect that one of many cases broke

DEPTHS = (3, 5, 10, 20, 50, 100)  # the trial counts per case that a suggestion chooses from


class _PendingTrials(NamedTuple):
    """One target's trials that are yet to be run."""

    owed: Mapping[str, int]  # by case
    costs: Mapping[str, float]  # of a trial, by case; empty if none is known
    basis: str = ""  # says what the estimate is based on, if not on the target's own costs

    @property
    def trials(self) -> int:
        return sum(self.owed.values())

    @property
    def amount(self) -> float:
        usual = mean(list(self.costs.values()))
        return sum(self.costs.get(case, usual) * count for case, count in self.owed.items())


def accept(comparison: Comparison, words: str) -> Remedy:
    """Suggests saving this run as the baseline. `words` introduce the command."""
    if not comparison.manifest.auto or comparison.manifest.replay_of:
        return Remedy(f"{words} `{SAVE}`", SAVE)
    command = shlex.join([*_resume_words(comparison), "--trials", str(BASELINE_TRIALS)])
    return Remedy(f"{words} `{command}` and then `{SAVE}`", command)


def resume(comparison: Comparison, wanted: Mapping[str, int] | None = None, *, broke: bool = False) -> Remedy:
    """Suggests resuming the run. `wanted` has extra trials by case; `broke` says that an error may recur."""
    if comparison.manifest.replay_of:
        return Remedy("a replay cannot be resumed, so fix the cause and replay again, or run without --replay")
    command = shlex.join(_resume_words(comparison))
    text = f"finish the run with `{command}`"
    if broke or comparison.info.stopped or comparison.manifest.stopped:
        text = f"once the cause is fixed or has passed, {text}"
    bills = _unfinished(comparison, wanted or {})
    if any(bill.trials for bill in bills):
        text += f" ({_price(*bills)})"
    return Remedy(text, command)


def _unfinished(comparison: Comparison, wanted: Mapping[str, int]) -> list[_PendingTrials]:
    """Lists the trials that a resume would run: the missing and errored ones of every target."""
    comparisons = comparison.whole_run or [comparison]
    bills = []
    for each in comparisons:
        candidates = [other for other in comparisons if other.both_ran and other.label == each.target]
        owed = {}
        for case, trials in each.tallies.items():
            due = each.due(case)
            if each.manifest.extends and candidates:  # the reference model gets as many trials as the candidates
                due = max(due, *(other.tallies[case].depth for other in candidates))
            count = trials.lacks(due)
            if each is comparison:
                count = max(count, wanted.get(case, 0))
            owed[case] = count + max(0, trials.errors - trials.undecided)
        bills.append(_bill(each, owed))
    return bills


def top_up(comparison: Comparison, depth: int, cases: Collection[str]) -> Remedy:
    """Suggests bringing `cases` to `depth` trials within this run, on both sides if both ran."""
    if comparison.manifest.replay_of:
        return Remedy(f"to decide, run with --trials {depth} and without --replay")
    depth = min(depth, MAX_TRIALS)
    filters, cases = _selecting(comparison, cases)
    words = [*_resume_words(comparison), "--trials", str(depth), *filters]
    sides = {comparison.target: comparison.tallies}
    if comparison.both_ran:
        sides[comparison.label] = comparison.before
    if len(sides) < len(comparison.manifest.targets):
        for target in sides:
            words += ["-t", target]
    owed = {case: comparison.tallies[case].lacks(depth) for case in cases}
    bills = [_bill(comparison, owed)]
    if comparison.both_ran:
        owed_there = {case: comparison.before[case].lacks(depth) for case in cases}
        bills.append(_PendingTrials(owed_there, _mean_costs(comparison.before, _billed) or bills[0].costs))
    command = shlex.join(words)
    return Remedy(f"to decide, run `{command}` ({_price(*bills)})", command)


def top_up_to_confirm(
    comparison: Comparison, tables: Mapping[str, Table], proves: Callable[[list[Table]], bool]
) -> Remedy:
    """Suggests the fewest trials in `DEPTHS` that would make a drop of this size significant, if it is real.

    If none would, it suggests more trials of the reference side.
    """
    fewest = min(table.trials for table in tables.values())
    for depth in DEPTHS:
        if depth > fewest and proves([_grown(table, depth, comparison.both_ran) for table in tables.values()]):
            return top_up(comparison, depth, tables)
    return top_up_reference(comparison, tables)


def top_up_reference(comparison: Comparison, cases: Collection[str]) -> Remedy:
    """Suggests more trials of the reference side, for when no number of the candidate's trials would decide."""
    depth = max(BASELINE_TRIALS, 2 * max(comparison.before[case].trials for case in cases))
    if comparison.both_ran:
        return top_up(comparison, max(depth, 2 * comparison.even_depth(cases)), cases)
    filters, cases = _selecting(comparison, cases)
    command = shlex.join(["evalmatrix", "run", "-t", comparison.reference_target, "--trials", str(depth), *filters])
    price = _price(_bill(comparison, dict.fromkeys(cases, depth)))
    return Remedy(
        f"the baseline has too few trials to decide: on the last good version, run `{command}` ({price}) and save that",
        command,
    )


def _grown(table: Table, depth: int, both_sides: bool) -> Table:
    """Projects a table to `depth` trials, at the pass rates seen so far."""
    grown = table._replace(passed=round(table.rate * depth), trials=depth)
    if both_sides:
        return grown._replace(passed_before=round(table.rate_before * depth), trials_before=depth)
    return grown


def _resume_words(comparison: Comparison) -> list[str]:
    words = ["evalmatrix", "run", "--resume", comparison.manifest.id]
    if comparison.reference and comparison.reference_target not in (
        comparison.target,
        comparison.manifest.against,
    ):
        words += ["--against", comparison.reference_target]
    return words


def _selecting(comparison: Comparison, cases: Collection[str]) -> tuple[list[str], Collection[str]]:
    """Returns command-line filters that select `cases`, and every case that they select, which may be more."""
    if set(cases) >= set(comparison.paired or comparison.tallies):
        return [], comparison.tallies
    kind, *other_kinds = comparison.by_class(cases)
    whole_class = comparison.by_class(comparison.tallies)[kind]
    if not other_kinds and len(cases) > 1 and len(cases) == len(whole_class):
        return ["--class", kind], cases
    if len(cases) > MOST_NAMED:
        return [], comparison.tallies
    words = []
    for case in cases:
        words += ["--case", case]
    return words, cases


def _price(*bills: _PendingTrials) -> str:
    """`250 trials, about $1.20`."""
    due = [bill for bill in bills if bill.trials] or bills
    trials = plural(sum(bill.trials for bill in due), "trial")
    if not all(bill.costs for bill in due):
        return f"{trials}, at an unknown cost"
    basis = next((bill.basis for bill in due if bill.basis), "")
    return f"{trials}, about {dollars(sum(bill.amount for bill in due))}{basis}"


def _bill(comparison: Comparison, owed: Mapping[str, int]) -> _PendingTrials:
    """Prices trials by the target's own costs, or else by the reference side's tokens or costs."""
    own = _mean_costs(comparison.tallies, _billed)
    if own:
        return _PendingTrials(owed, own)
    at_own_rates = _mean_costs(comparison.before, lambda trials: trials.list_costs(comparison.info.rates))
    return _PendingTrials(
        owed, at_own_rates or _mean_costs(comparison.before, _billed), f", going by {comparison.label}"
    )


def _billed(trials: Tally) -> Sequence[float]:
    return trials.column(COST)


def _mean_costs(tallies: Mapping[str, Tally], costs_of: Callable[[Tally], Sequence[float]]) -> dict[str, float]:
    means = {}
    for case, trials in tallies.items():
        costs = known(costs_of(trials))
        if costs:
            means[case] = mean(costs)
    return means
