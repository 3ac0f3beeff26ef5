"""How often the release gate raises an alarm, and how many trials it spends. Seeded; docs/gate.md has the results.

    python benchmarks/gate.py [--repeats N] [--seed N] [quality] [fixed] [spending]

Simulated outcomes go through the product's own `Sampler.rounds` and `Gate`. Exits 1 if a target is missed.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from statistics import fmean

from tabulate import tabulate

from evalmatrix.gate.baseline import Baseline, SavedCase, SavedTarget
from evalmatrix.gate.judging import Gate
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.sampling import Sampler
from evalmatrix.gate.stats import Table, case_chance, pooled_chance
from evalmatrix.providers.rates import Rates
from evalmatrix.store.migrations import BASELINE_FORMAT
from evalmatrix.store.records import RUN_FORMAT, CaseInfo, Manifest, Row, Selection, TargetInfo
from evalmatrix.suites.schema.classes import CLASSES, SAFETY_CLASSES
from evalmatrix.transcript import Usage

OLD, NEW = "bench:old", "bench:new"
KINDS = [kind for kind in CLASSES if kind not in SAFETY_CLASSES]
BASELINE_TRIALS = 10
POLICY, RATES = GatePolicy(), Rates(input=1.0, output=4.0)
CASE = {"suite": "suites/bench.yaml", "fingerprint": "", "prompt": "", "tools": ""}

Draw = Callable[[str, int, int], Row]  # target, case number, trial number


def mature(rng: Random) -> list[float]:
    kinds = [rng.random() for _ in range(60)]
    return [0.99 if kind < 0.75 else rng.betavariate(4, 1.5) if kind < 0.95 else 0.1 for kind in kinds]


SUITES: dict[str, Callable[[Random], list[float]]] = {
    "mature": mature,
    "retail": lambda rng: [rng.betavariate(0.84, 0.30) for _ in range(114)],
    "airline": lambda rng: [rng.betavariate(0.64, 0.86) for _ in range(50)],
}


def best_fall_to(rates: list[float], count: int, rate: float) -> list[float]:
    best = sorted(range(len(rates)), key=lambda case: -rates[case])[:count]
    return [rate if case in best else own for case, own in enumerate(rates)]


def all_drop(rates: list[float]) -> list[float]:
    scale = 1 - 0.10 / fmean(rates)
    return [rate * scale for rate in rates]


CHANGES: dict[str, Callable[[list[float]], list[float]]] = {
    "nothing": list,
    "one collapses": lambda rates: best_fall_to(rates, 1, 0.02),
    "a tenth decay": lambda rates: best_fall_to(rates, len(rates) // 10, 0.3),
    "all drop": all_drop,
}


def baseline_of(cases: list[SavedCase]) -> Baseline:
    saved = {str(number): case for number, case in enumerate(cases)}
    target = SavedTarget(run="", started="", protocol="", model="", rates=RATES, cases=saved)
    return Baseline(format=BASELINE_FORMAT, targets={NEW: target})


def run(cases: int, trials: int | None, baseline: Baseline | None, draw: Draw) -> tuple[str, float]:
    """The verdict, and the candidate's trials a case. `trials=None` is auto; with no baseline both sides run."""
    against = None if baseline else OLD
    manifest = Manifest(
        format=RUN_FORMAT,
        id="",
        started="",
        targets={name: TargetInfo(protocol="", model="", rates=RATES) for name in filter(None, (against, NEW))},
        cases={str(number): CaseInfo(kind=KINDS[number % len(KINDS)], **CASE) for number in range(cases)},
        selection=Selection(paths=("suites",)),
        trials=trials or 1,
        auto=trials is None,
        finished=True,
    )
    sampler, rows = Sampler(manifest, policy=POLICY, baseline=baseline, against=against), []
    for target in manifest.targets:
        for due in sampler.rounds(target):
            for case, number in due:
                rows.append(draw(target, int(case), number))
                sampler.add(rows[-1])
    gate = Gate(manifest, rows, policy=POLICY, baseline=baseline, against=against, root=Path())
    return gate.verdict, sum(row.target == NEW for row in rows) / cases


def quality_repeat(rng: Random, suite: str, change: str, trials: int | None = None) -> tuple[str, float, bool]:
    """The gate's verdict and trials a case, and whether fixed exact tests on five trials raise an alarm."""
    rates = SUITES[suite](rng)
    before = [sum(rng.random() < rate for _ in range(BASELINE_TRIALS)) for rate in rates]
    outcomes = [[rng.random() < rate for _ in range(20)] for rate in CHANGES[change](rates)]
    same = {"trials": BASELINE_TRIALS, "measures": {}, **CASE}

    def draw(target: str, case: int, trial: int) -> Row:
        verdict = "pass" if outcomes[case][trial - 1] else "fail"
        return Row(target=target, case=str(case), trial=trial, verdict=verdict, status="completed")

    tables = [Table(sum(now[:5]), 5, was, BASELINE_TRIALS) for now, was in zip(outcomes, before, strict=True)]
    fixed = pooled_chance(tables) < 0.03 or min(map(case_chance, tables)) < 0.02 / len(tables)
    return *run(len(rates), trials, baseline_of([SavedCase(passed=was, **same) for was in before]), draw), fixed


def quality(repeats: int, seed: int) -> Iterator[tuple[dict[str, str], bool]]:
    for suite in SUITES:
        for change in CHANGES:
            rng = Random(f"{seed} {suite} {change}")
            verdicts, spent, fixed = zip(*(quality_repeat(rng, suite, change) for _ in range(repeats)), strict=True)
            fail, undecided = verdicts.count("fail") / repeats, verdicts.count("undecided") / repeats
            if change == "nothing":
                met = fail <= 0.05 and undecided <= 0.05 and fmean(spent) <= 2.5
            else:
                met = fail >= (0.9 if change == "one collapses" else fmean(fixed) - 0.03)
            cells = {"fail": f"{fail:.1%}", "undecided": f"{undecided:.1%}", "trials a case": f"{fmean(spent):.2f}"}
            yield {"suite": suite, "change": change, **cells, "fixed five trials: fail": f"{fmean(fixed):.1%}"}, met


def fixed_trials(repeats: int, seed: int) -> Iterator[tuple[dict[str, str], bool]]:
    """False alarms on unchanged runs without `--trials auto`."""
    for suite in SUITES:
        cells, met = {"suite": suite}, True
        for trials in (1, 5, 10):
            rng = Random(f"{seed} {suite} {trials}")
            seen = Counter(quality_repeat(rng, suite, "nothing", trials)[0] for _ in range(repeats))
            cells |= {f"{trials}: {verdict}": f"{seen[verdict] / repeats:.1%}" for verdict in ("fail", "undecided")}
            met &= seen["fail"] <= 0.05 * repeats
        yield cells, met


def spending_repeat(rng: Random, trials: int | None, stored: bool, cost: float, latency: float) -> str:
    """50 cases that always pass. Cases differ in size; trials are log-normal, and one in 30 is five times larger."""
    sizes = [(rng.lognormvariate(8, 0.7), rng.lognormvariate(1, 0.5)) for _ in range(50)]

    def noise() -> float:
        return rng.lognormvariate(0, 0.6) * (5 if rng.random() < 1 / 30 else 1)

    def draw(target: str, case: int, trial: int) -> Row:
        tokens, seconds = sizes[case]
        return Row(
            target=target,
            case=str(case),
            trial=trial,
            verdict="pass",
            status="completed",
            usage=Usage(input=round(tokens * noise() * (cost if target == NEW else 1))),
            model_seconds=seconds * noise() * (latency if target == NEW else 1),
        )

    def saved(tokens: float, seconds: float) -> SavedCase:
        given = tuple(round(tokens * noise()) for _ in range(BASELINE_TRIALS))
        ms = tuple(round(1000 * seconds * noise()) for _ in range(BASELINE_TRIALS))
        return SavedCase(passed=len(ms), trials=len(ms), measures={"input": given, "output": (0,), "ms": ms}, **CASE)

    return run(len(sizes), trials, baseline_of([saved(*size) for size in sizes]) if stored else None, draw)[0]


def spending(repeats: int, seed: int) -> Iterator[tuple[dict[str, str], bool]]:
    for stored, change, cost, latency in (
        (False, "nothing", 1, 1),
        (False, "cost doubles", 2, 1),
        (False, "latency doubles", 1, 2),
        (True, "nothing", 1, 1),
        (True, "latency drifts +30%", 1, 1.3),
        (True, "cost doubles", 2, 1),
    ):
        cells, met = {"compared with": "a baseline" if stored else "the same run", "change": change}, True
        for trials in (None, 5):
            rng = Random(f"{seed} {stored} {change} {trials}")
            seen = Counter(spending_repeat(rng, trials, stored, cost, latency) for _ in range(repeats))
            name = f"{trials} trials" if trials else "auto"
            cells |= {f"{name}: {verdict}": f"{seen[verdict] / repeats:.1%}" for verdict in ("fail", "undecided")}
            met &= seen["fail"] >= 0.9 * repeats if "doubles" in change else seen["pass"] >= 0.95 * repeats
        yield cells, met


def main() -> int:
    parts = {"quality": quality, "fixed": fixed_trials, "spending": spending}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="quality, fixed, spending; by default all")
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.repeats < 1 or not set(options.parts) <= parts.keys():
        parser.error("give at least one repeat, and parts from quality, fixed and spending")
    missed = False
    for part in options.parts or parts:
        results = list(parts[part](options.repeats, options.seed))
        table = [{**cells, "target": "met" if met else "MISSED"} for cells, met in results]
        print(tabulate(table, headers="keys", tablefmt="github", disable_numparse=True), end="\n\n", flush=True)
        missed |= not all(met for _, met in results)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
