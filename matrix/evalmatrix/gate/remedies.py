"""What to do about a verdict: the cheapest command that can settle it, with its price."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.text import plural
from evalmatrix.base.units import dollars
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.measures import COST
from evalmatrix.gate.stats import Table, mean
from evalmatrix.gate.tally import Tally, known
from evalmatrix.gate.verdicts import MOST_NAMED, Remedy
from evalmatrix.store.runs import MAX_TRIALS

SAVE = "evalmatrix baseline save"
BASELINE_TRIALS = 10  # a case: enough to prove that one of many cases broke

DEPTHS = (3, 5, 10, 20, 50, 100)  # the trials a case that advice chooses from


class _Bill(NamedTuple):
    """One target's trials that are yet to be run."""

    owed: Mapping[str, int]  # by case
    costs: Mapping[str, float]  # of a trial, by case; empty if none is known
    basis: str = ""  # what the costs go by, if not by the target's own

    @property
    def trials(self) -> int:
        return sum(self.owed.values())

    @property
    def amount(self) -> float:
        usual = mean(list(self.costs.values()))
        return sum(self.costs.get(case, usual) * count for case, count in self.owed.items())


def accept(match: Matchup, words: str) -> Remedy:
    """Make this run the baseline. `words` lead up to the commands."""
    if not match.manifest.auto or match.manifest.replay_of:
        return Remedy(f"{words} `{SAVE}`", SAVE)
    command = shlex.join([*_resume_words(match), "--trials", str(BASELINE_TRIALS)])
    return Remedy(f"{words} `{command}` and then `{SAVE}`", command)


def resume(match: Matchup, wanted: Mapping[str, int] | None = None, *, broke: bool = False) -> Remedy:
    """`wanted` are trials, by case, that the run would add. Where something `broke`, a resume may only repeat it."""
    if match.manifest.replay_of:
        return Remedy("a replay cannot be resumed, so fix the cause and replay again, or run without --replay")
    command = shlex.join(_resume_words(match))
    text = f"finish the run with `{command}`"
    if broke or match.info.stopped or match.manifest.stopped:
        text = f"once the cause is fixed or has passed, {text}"
    bills = _unfinished(match, wanted or {})
    if any(bill.trials for bill in bills):
        text += f" ({_price(*bills)})"
    return Remedy(text, command)


def _unfinished(match: Matchup, wanted: Mapping[str, int]) -> list[_Bill]:
    """A resume runs the missing and the errored trials of every target, not only this one's."""
    matches = match.whole_run or [match]
    bills = []
    for each in matches:
        candidates = [other for other in matches if other.both_ran and other.label == each.target]
        owed = {}
        for case, trials in each.tallies.items():
            due = each.due(case)
            if each.manifest.extends and candidates:  # it is given as many trials as they were
                due = max(due, *(other.tallies[case].depth for other in candidates))
            count = trials.lacks(due)
            if each is match:
                count = max(count, wanted.get(case, 0))
            owed[case] = count + max(0, trials.errors - trials.undecided)
        bills.append(_bill(each, owed))
    return bills


def top_up(match: Matchup, depth: int, cases: Collection[str]) -> Remedy:
    """Bring `cases` to `depth` trials within this run, on both sides if both ran."""
    if match.manifest.replay_of:
        return Remedy(f"to decide, run with --trials {depth} and without --replay")
    depth = min(depth, MAX_TRIALS)
    filters, cases = _selecting(match, cases)
    words = [*_resume_words(match), "--trials", str(depth), *filters]
    sides = {match.target: match.tallies}
    if match.both_ran:
        sides[match.label] = match.before
    if len(sides) < len(match.manifest.targets):
        for target in sides:
            words += ["-t", target]
    owed = {case: match.tallies[case].lacks(depth) for case in cases}
    bills = [_bill(match, owed)]
    if match.both_ran:
        owed_there = {case: match.before[case].lacks(depth) for case in cases}
        bills.append(_Bill(owed_there, _mean_costs(match.before, _billed) or bills[0].costs))
    command = shlex.join(words)
    return Remedy(f"to decide, run `{command}` ({_price(*bills)})", command)


def settle_drop(match: Matchup, tables: Mapping[str, Table], proves: Callable[[list[Table]], bool]) -> Remedy:
    """The fewest trials of these cases that would prove a drop of this size, if it is real."""
    fewest = min(table.trials for table in tables.values())
    for depth in DEPTHS:
        if depth > fewest and proves([_grown(table, depth, match.both_ran) for table in tables.values()]):
            return top_up(match, depth, tables)
    return deepen_other_side(match, tables)


def deepen_other_side(match: Matchup, cases: Collection[str]) -> Remedy:
    """For a doubt that no number of this side's trials would remove."""
    depth = max(BASELINE_TRIALS, 2 * max(match.before[case].trials for case in cases))
    if match.both_ran:
        return top_up(match, max(depth, 2 * match.even_depth(cases)), cases)
    assert match.other
    filters, cases = _selecting(match, cases)
    command = shlex.join(["evalmatrix", "run", "-t", match.other.about.target, "--trials", str(depth), *filters])
    price = _price(_bill(match, dict.fromkeys(cases, depth)))
    return Remedy(
        f"the baseline has too few trials to decide: on the last good version, run `{command}` ({price}) and save that",
        command,
    )


def _grown(table: Table, depth: int, both_sides: bool) -> Table:
    """The table that `depth` trials give, if they pass at the rates seen so far."""
    grown = table._replace(passed=round(table.rate * depth), trials=depth)
    if both_sides:
        return grown._replace(passed_before=round(table.rate_before * depth), trials_before=depth)
    return grown


def _resume_words(match: Matchup) -> list[str]:
    words = ["evalmatrix", "run", "--resume", match.manifest.id]
    if match.other and match.other.about.target not in (match.target, match.manifest.against):
        words += ["--against", match.other.about.target]
    return words


def _selecting(match: Matchup, cases: Collection[str]) -> tuple[list[str], Collection[str]]:
    """The shortest options that select `cases`, and all that those select."""
    if set(cases) >= set(match.paired or match.tallies):
        return [], match.tallies
    kind, *other_kinds = match.by_class(cases)
    whole_class = match.by_class(match.tallies)[kind]
    if not other_kinds and len(cases) > 1 and len(cases) == len(whole_class):
        return ["--class", kind], cases
    if len(cases) > MOST_NAMED:
        return [], match.tallies
    words = []
    for case in cases:
        words += ["--case", case]
    return words, cases


def _price(*bills: _Bill) -> str:
    """`250 trials, about $1.20`."""
    due = [bill for bill in bills if bill.trials] or bills
    trials = plural(sum(bill.trials for bill in due), "trial")
    if not all(bill.costs for bill in due):
        return f"{trials}, at an unknown cost"
    basis = next((bill.basis for bill in due if bill.basis), "")
    return f"{trials}, about {dollars(sum(bill.amount for bill in due))}{basis}"


def _bill(match: Matchup, owed: Mapping[str, int]) -> _Bill:
    """By this target's own costs, else by the other side's tokens or costs."""
    own = _mean_costs(match.tallies, _billed)
    if own:
        return _Bill(owed, own)
    at_own_rates = _mean_costs(match.before, lambda trials: trials.list_costs(match.info.rates))
    return _Bill(owed, at_own_rates or _mean_costs(match.before, _billed), f", going by {match.label}")


def _billed(trials: Tally) -> Sequence[float]:
    return trials.column(COST)


def _mean_costs(tallies: Mapping[str, Tally], costs_of: Callable[[Tally], Sequence[float]]) -> dict[str, float]:
    means = {}
    for case, trials in tallies.items():
        costs = known(costs_of(trials))
        if costs:
            means[case] = mean(costs)
    return means
