"""How often the release gate raises an alarm, and how many trials it spends. Seeded; see docs/measurements.md.

    python benchmarks/gate.py [--repeats N] [--seed N] [default] [auto] [fixed] [small] [targets] [spending]

Simulated outcomes go through the product's own `Sampler` and `Gate`. Exits 1 if a target is missed.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec.structs import replace
from tabulate import tabulate

from evalmatrix.gate.baseline import Baseline, SavedCase, SavedResult, SavedTarget
from evalmatrix.gate.judging import Gate
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rounds import USUAL_TRIALS
from evalmatrix.gate.sampling import Sampler
from evalmatrix.gate.stats import Table, case_p_value, pooled_p_value
from evalmatrix.providers.rates import Rates
from evalmatrix.store.migrations import BASELINE_FORMAT
from evalmatrix.store.records import RUN_FORMAT, CaseInfo, Manifest, Row, Selection, TargetInfo
from evalmatrix.suites.schema.classes import CLASSES, SAFETY_CLASSES
from evalmatrix.transcript import Usage

OLD, NEW = "bench:old", "bench:new"
KINDS = [kind for kind in CLASSES if kind not in SAFETY_CLASSES]
BASELINE_TRIALS = 10
DRAWN_AHEAD = 20  # trials a case, which every way of sampling meets alike
POLICY, RATES = GatePolicy(), Rates(input=1.0, output=4.0)
CASE = {"suite": "suites/bench.yaml", "fingerprint": "", "prompt": "", "tools": ""}

Draw = Callable[[str, int, int], Row]  # target, case number, trial number
Trials = int | Literal["default", "auto"]
Line = tuple[dict[str, str], bool]  # of a table: its cells, and whether the target is met


class Outcome(NamedTuple):
    """One target in one run."""

    verdict: str
    trials: float  # a case
    rate: float  # the pass rate that reports show


def mature(rng: Random) -> list[float]:
    rates = []
    for kind in [rng.random() for _ in range(60)]:
        if kind < 0.75:
            rates.append(0.99)
        elif kind < 0.95:
            rates.append(rng.betavariate(4, 1.5))
        else:
            rates.append(0.1)
    return rates


SUITES: dict[str, Callable[[Random], list[float]]] = {
    "mature": mature,
    "retail": lambda rng: [rng.betavariate(0.84, 0.30) for _ in range(114)],
    "airline": lambda rng: [rng.betavariate(0.64, 0.86) for _ in range(50)],
    "20 at 85%": lambda rng: [0.85] * 20,
    "20 at 97%": lambda rng: [0.97] * 20,
    "10 at 85%": lambda rng: [0.85] * 10,
    "5 at 85%": lambda rng: [0.85] * 5,
}
LARGE = ("mature", "retail", "airline")
SMALL = "20 at 85%"


def best_fall_to(rates: list[float], count: int, rate: float) -> list[float]:
    changed = list(rates)
    for case in sorted(range(len(rates)), key=lambda case: -rates[case])[:count]:
        changed[case] = rate
    return changed


def all_drop(rates: list[float]) -> list[float]:
    scale = 1 - 0.10 / fmean(rates)
    return [rate * scale for rate in rates]


CHANGES: dict[str, Callable[[list[float]], list[float]]] = {
    "nothing": list,
    "one collapses": lambda rates: best_fall_to(rates, 1, 0.02),
    "a tenth decay": lambda rates: best_fall_to(rates, len(rates) // 10, 0.3),
    "all drop": all_drop,
}


def baseline_of(targets: dict[str, list[SavedCase]]) -> Baseline:
    saved = {}
    for name, cases in targets.items():
        by_id = {str(number): case for number, case in enumerate(cases)}
        saved[name] = SavedTarget(run="", started="", protocol="", model="", rates=RATES, cases=by_id)
    return Baseline(format=BASELINE_FORMAT, targets=saved)


def run(cases: int, trials: Trials, baseline: Baseline | None, draw: Draw, targets: Sequence[str]) -> list[Outcome]:
    """With no baseline, the other side runs too."""
    against = None if baseline else OLD
    manifest = Manifest(
        format=RUN_FORMAT,
        id="",
        started="",
        targets=dict.fromkeys(filter(None, (against, *targets)), TargetInfo(protocol="", model="", rates=RATES)),
        cases={str(number): CaseInfo(kind=KINDS[number % len(KINDS)], **CASE) for number in range(cases)},
        selection=Selection(paths=("suites",)),
        trials=trials if isinstance(trials, int) else {"default": USUAL_TRIALS, "auto": 1}[trials],
        auto=trials == "auto",
        extends=trials == "default",
        finished=True,
    )
    sampler = Sampler(manifest, policy=POLICY, baseline=baseline, against=against)
    rows = []
    for _ in sampler.sweeps():
        for target in manifest.targets:
            for due in sampler.rounds(target):
                for case, number in due:
                    rows.append(draw(target, int(case), number))
                    sampler.add(rows[-1])
    gate = Gate(manifest, rows, policy=POLICY, baseline=baseline, against=against, root=Path())
    spent = Counter(row.target for row in rows)
    outcomes = []
    for target in targets:
        judgement = gate.targets[target]
        rated = judgement.comparison.rated(manifest.cases).values()
        rate = fmean(each.passed / each.trials for each in rated)
        outcomes.append(Outcome(str(judgement.verdict), spent[target] / cases, rate))
    return outcomes


def trial(target: str, case: int, number: int, passed: bool) -> Row:
    return Row(target=target, case=str(case), trial=number, verdict="pass" if passed else "fail", status="completed")


def saved_case(rng: Random, rate: float, trials: int = BASELINE_TRIALS) -> SavedCase:
    return SavedCase(passed=sum(rng.random() < rate for _ in range(trials)), trials=trials, measures={}, **CASE)


def share(outcomes: Sequence[Outcome], verdict: str) -> float:
    return fmean(each.verdict == verdict for each in outcomes)


def cells_of(outcomes: Sequence[Outcome]) -> dict[str, str]:
    return {
        "fail": f"{share(outcomes, 'fail'):.1%}",
        "undecided": f"{share(outcomes, 'undecided'):.1%}",
        "trials a case": f"{fmean(each.trials for each in outcomes):.2f}",
    }


def quality_repeat(rng: Random, suite: str, change: str, trials: Trials = "auto") -> tuple[Outcome, bool]:
    """The gate's outcome, and whether plain exact tests on five trials raise an alarm."""
    rates = SUITES[suite](rng)
    before = [saved_case(rng, rate) for rate in rates]
    changed = CHANGES[change](rates)
    passes = [[rng.random() < rate for _ in range(DRAWN_AHEAD)] for rate in changed]
    later = Random(str(passes))  # so that what one repeat spends changes no other's draws

    def draw(target: str, case: int, number: int) -> Row:
        if number > DRAWN_AHEAD:
            return trial(target, case, number, later.random() < changed[case])
        return trial(target, case, number, passes[case][number - 1])

    tables = [Table(sum(now[:5]), 5, was.passed, was.trials) for now, was in zip(passes, before, strict=True)]
    alarm = pooled_p_value(tables) < 0.03 or min(map(case_p_value, tables)) < 0.02 / len(tables)
    [outcome] = run(len(rates), trials, baseline_of({NEW: before}), draw, [NEW])
    return outcome, alarm


def quality(trials: Trials, suites: Sequence[str], repeats: int, seed: int) -> Iterator[Line]:
    """One target against its baseline, unchanged and with each fault."""
    for suite, change in product(suites, CHANGES):
        rng = Random(f"{seed} {suite} {change}")
        outcomes, alarms = zip(*(quality_repeat(rng, suite, change, trials) for _ in range(repeats)), strict=True)
        if change == "nothing":
            frugal = trials != "auto" or fmean(each.trials for each in outcomes) <= 2.5
            met = share(outcomes, "fail") <= 0.05 and share(outcomes, "pass") >= 0.94 and frugal
        elif change == "one collapses" and trials == "auto":
            met = share(outcomes, "fail") >= 0.9
        else:
            met = share(outcomes, "fail") >= fmean(alarms) - 0.03
        yield {"suite": suite, "change": change, **cells_of(outcomes), "plain: fail": f"{fmean(alarms):.1%}"}, met


def default_trials(repeats: int, seed: int) -> Iterator[Line]:
    return quality("default", [*LARGE, SMALL], repeats, seed)


def auto_trials(repeats: int, seed: int) -> Iterator[Line]:
    return quality("auto", LARGE, repeats, seed)


def fixed_trials(repeats: int, seed: int) -> Iterator[Line]:
    """False alarms on unchanged runs with a given number of trials."""
    for suite in [*LARGE, SMALL]:
        cells, met = {"suite": suite}, True
        for trials in (1, 5, 10):
            rng = Random(f"{seed} {suite} {trials}")
            outcomes = [quality_repeat(rng, suite, "nothing", trials)[0] for _ in range(repeats)]
            for verdict in ("fail", "undecided"):
                cells[f"{trials}: {verdict}"] = f"{share(outcomes, verdict):.1%}"
            met &= share(outcomes, "fail") <= 0.05
        yield cells, met


def unchanged_repeat(rng: Random, suite: str, trials: Trials, other: str, count: int = 1) -> list[Outcome]:
    """`count` targets that are all as good as what they are compared with."""
    rates = SUITES[suite](rng)
    targets = [f"{NEW}-{number}" for number in range(count)]

    def saved(rate: float) -> SavedCase:
        case = saved_case(rng, rate, USUAL_TRIALS if other == "a baseline of 5 trials" else BASELINE_TRIALS)
        if other != "a baseline and an earlier level":
            return case
        return replace(case, accepted=SavedResult(passed=saved_case(rng, rate).passed, trials=case.trials, measures={}))

    def draw(target: str, case: int, number: int) -> Row:
        return trial(target, case, number, rng.random() < rates[case])

    baseline = None
    if other != "the same run":
        baseline = baseline_of({target: list(map(saved, rates)) for target in targets})
    return run(len(rates), trials, baseline, draw, targets)


def small_suites(repeats: int, seed: int) -> Iterator[Line]:
    """Unchanged runs of one target. The target of 94% green holds for 20 cases."""
    settings: list[tuple[str, Trials, str]] = [
        (SMALL, "default", "a baseline"),
        (SMALL, "default", "a baseline and an earlier level"),
        (SMALL, "default", "the same run"),
        (SMALL, "default", "a baseline of 5 trials"),
        (SMALL, "auto", "a baseline"),
        ("20 at 97%", "default", "a baseline"),
        ("10 at 85%", "default", "a baseline"),
        ("5 at 85%", "default", "a baseline"),
    ]
    for suite, trials, other in settings:
        rng = Random(f"{seed} {suite} {trials} {other}")
        outcomes = [unchanged_repeat(rng, suite, trials, other)[0] for _ in range(repeats)]
        met = share(outcomes, "fail") <= 0.05
        if suite.startswith("20") and trials == "default":
            met &= share(outcomes, "pass") >= 0.94
        cells = {"suite": suite, "trials": str(trials), "compared with": other, **cells_of(outcomes)}
        yield cells | {"rate shown": f"{fmean(each.rate for each in outcomes):.1%}"}, met


def several_targets(repeats: int, seed: int) -> Iterator[Line]:
    """Unchanged runs of the small suite."""
    settings: list[tuple[int, Trials, str]] = [
        (3, "default", "a baseline"),
        (10, "default", "a baseline"),
        (30, "default", "a baseline"),
        (10, "default", "the same run"),
        (10, 5, "a baseline"),
        (10, "auto", "a baseline"),
    ]
    for count, trials, other in settings:
        rng = Random(f"{seed} {count} {trials} {other}")
        outcomes: list[Outcome] = []
        failed = green = 0
        for _ in range(repeats):
            of_run = unchanged_repeat(rng, SMALL, trials, other, count)
            outcomes += of_run
            failed += share(of_run, "fail") > 0
            green += share(of_run, "pass") == 1
        not_green = 1 - share(outcomes, "pass")
        cells = {
            "targets": str(count),
            "trials": str(trials),
            "compared with": other,
            "targets not green": f"{not_green:.1%}",
            "runs that fail": f"{failed / repeats:.1%}",
            "runs that are green": f"{green / repeats:.1%}",
        }
        yield cells, failed <= 0.05 * repeats and (trials != "default" or not_green <= 0.06)


def spending_repeat(rng: Random, trials: Trials, stored: bool, cost: float, latency: float) -> Outcome:
    """50 cases that always pass. Cases differ in size; trials are log-normal, and one in 30 is five times larger."""
    sizes = [(rng.lognormvariate(8, 0.7), rng.lognormvariate(1, 0.5)) for _ in range(50)]

    def noise() -> float:
        return rng.lognormvariate(0, 0.6) * (5 if rng.random() < 1 / 30 else 1)

    def draw(target: str, case: int, number: int) -> Row:
        tokens, seconds = sizes[case]
        if target == NEW:
            tokens, seconds = tokens * cost, seconds * latency
        usage = Usage(input=round(tokens * noise()))
        return replace(trial(target, case, number, True), usage=usage, model_seconds=seconds * noise())

    def saved(tokens: float, seconds: float) -> SavedCase:
        given = tuple(round(tokens * noise()) for _ in range(BASELINE_TRIALS))
        ms = tuple(round(1000 * seconds * noise()) for _ in range(BASELINE_TRIALS))
        return SavedCase(passed=len(ms), trials=len(ms), measures={"input": given, "output": (0,), "ms": ms}, **CASE)

    baseline = baseline_of({NEW: [saved(*size) for size in sizes]}) if stored else None
    return run(len(sizes), trials, baseline, draw, [NEW])[0]


def spending(repeats: int, seed: int) -> Iterator[Line]:
    modes: tuple[Trials, ...] = ("auto", "default")
    for stored, change, cost, latency in (
        (False, "nothing", 1, 1),
        (False, "cost doubles", 2, 1),
        (False, "latency doubles", 1, 2),
        (True, "nothing", 1, 1),
        (True, "latency drifts +30%", 1, 1.3),
        (True, "cost doubles", 2, 1),
    ):
        cells, met = {"compared with": "a baseline" if stored else "the same run", "change": change}, True
        for trials in modes:
            rng = Random(f"{seed} {stored} {change} {trials}")
            outcomes = [spending_repeat(rng, trials, stored, cost, latency) for _ in range(repeats)]
            for verdict in ("fail", "undecided"):
                cells[f"{trials}: {verdict}"] = f"{share(outcomes, verdict):.1%}"
            met &= share(outcomes, "fail") >= 0.9 if "doubles" in change else share(outcomes, "pass") >= 0.95
        yield cells, met


PARTS = {
    "default": default_trials,
    "auto": auto_trials,
    "fixed": fixed_trials,
    "small": small_suites,
    "targets": several_targets,
    "spending": spending,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.repeats < 1 or not set(options.parts) <= PARTS.keys():
        parser.error(f"give at least one repeat, and parts from {', '.join(PARTS)}")
    missed = False
    for part in options.parts or PARTS:
        table = []
        for cells, met in PARTS[part](options.repeats, options.seed):
            table.append(cells | {"target": "met" if met else "MISSED"})
            missed |= not met
        print(tabulate(table, headers="keys", tablefmt="github", disable_numparse=True), end="\n\n", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
