"""How often `repair` proves a planted fix, how often it claims a gain that is not there, and the trials that it spends.

    python benchmarks/repair.py [--repeats N] [--seed N]

Seeded; see docs/measurements.md. Outcomes are drawn at random in place of model calls, and go through the
product's own split, search, sampler and gate. Exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from tabulate import tabulate

from evalmatrix.gate.sampling import Sampler
from evalmatrix.providers.target import Target
from evalmatrix.repair.plan import ROUNDS, RepairPlan
from evalmatrix.repair.search import Repair
from evalmatrix.repair.steps import Steps
from evalmatrix.run.job import Job
from evalmatrix.run.options import RunOptions
from evalmatrix.run.plan import RepairTargets
from evalmatrix.run.project import Project
from evalmatrix.store.records import Manifest, Trial
from evalmatrix.transcript import Problem, Request

CASES, DROP = 60, 0.3
OLD, NEW = "bench:old", "bench:new"
FIX = "The planted fix."
LEAST_FOUND, MOST_CLAIMED = 0.9, 0.05
FAILURE = (Problem("answer_includes", "the answer is wrong", "answers wrongly"),)
PROVIDER = """\
protocol: openai-chat
base_url: http://127.0.0.1/v1
models: {old: {price: {input: 1, output: 4}}, new: {price: {input: 1, output: 4}}}
"""


class Rates(NamedTuple):
    """Each case's chance of passing, on either model."""

    old: list[float]
    new: list[float]


def all_drop(old: list[float]) -> Rates:
    scale = 1 - DROP / fmean(old)
    return Rates(old, [rate * scale for rate in old])


def some_collapse(rng: Random) -> Rates:
    broken = set(rng.sample(range(CASES), round(CASES * DROP / 0.9)))
    return Rates([0.95] * CASES, [0.05 if case in broken else 0.95 for case in range(CASES)])


SUITES: dict[str, Callable[[Random], Rates]] = {
    "every case falls from 95% to 65%": lambda rng: all_drop([0.95] * CASES),
    "a third of the cases fall from 95% to 5%": some_collapse,
    "uneven cases fall from 74% to 44%": lambda rng: all_drop([rng.betavariate(0.84, 0.30) for _ in range(CASES)]),
}


class DrawnRun:
    """Stands in for a stored run."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.cells: dict[tuple[str, str], list[Trial]] = {cell: [] for cell in manifest.cells()}

    def trials(self, target: str | None = None, case: str | None = None) -> Iterator[Trial]:
        for (own_target, own_case), trials in self.cells.items():
            if target in (None, own_target) and case in (None, own_case):
                yield from trials

    rows = trials


MANIFESTS: dict[str, Manifest] = {}


class DrawnSteps(Steps):
    """With `planted`, one of the proposals, in any round, gives the candidate the old model's rates."""

    def __init__(self, plan: RepairPlan, rates: Rates, planted: bool, rng: Random) -> None:
        super().__init__(plan, lambda job: True)
        self._rates = rates
        self._rng = rng
        self._texts = [f"A text that is ignored{'.' * count}" for count in range(plan.rounds)]
        if planted:
            self._texts[rng.randrange(plan.rounds)] = FIX

    def save(self) -> None:
        pass

    def propose(self, request: Request) -> tuple[str, str]:
        return self._texts.pop(), ""

    def _run(self, step: str, targets: Sequence[Target], own: RunOptions, *, must_be_whole: bool = True) -> DrawnRun:
        plan = self._plan
        by_name = {target.name: target for target in targets}
        options = plan.options | own | {"targets": list(by_name)}
        if repr(options) not in MANIFESTS:
            job = Job(plan.project, (), options, plan.every, RepairTargets(by_name, OLD))
            MANIFESTS[repr(options)] = job.plan.manifest
        run = DrawnRun(MANIFESTS[repr(options)])
        sampler = Sampler(run.manifest, policy=plan.project.settings.gate, baseline=None, against=run.manifest.against)
        for _ in sampler.sweeps():
            for target in targets:
                for due in sampler.rounds(target.name):
                    for case, number in due:
                        trial = self._draw(target, case, number)
                        run.cells[target.name, case].append(trial)
                        sampler.add(trial)
        return run

    def _draw(self, target: Target, case: str, number: int) -> Trial:
        rates = self._rates.old if target.name == OLD or target.appended == FIX else self._rates.new
        passed = self._rng.random() < rates[int(case.removeprefix("case-"))]
        outcome = {"verdict": "pass"} if passed else {"verdict": "fail", "problems": FAILURE}
        return Trial(target=target.name, case=case, trial=number, status="answered", cost=0.0, **outcome)


def plan_in(root: Path) -> RepairPlan:
    cases = "".join(f"  - {{id: case-{n}, user: Hello, expect: {{answer_includes: Hi}}}}\n" for n in range(CASES))
    for name, text in (("suites/bench.yaml", f"cases:\n{cases}"), ("providers/bench.yaml", PROVIDER)):
        (root / name).parent.mkdir()
        (root / name).write_text(text)
    return RepairPlan(Project(root), (), RunOptions(targets=[NEW], against=OLD, max_cost=1000), ROUNDS)


def measure(plan: RepairPlan, suite: str, planted: bool, repeats: int, seed: int) -> tuple[list[str], bool]:
    """The cells of a line, and whether its target is met."""
    texts, trials = [], []
    for repeat in range(repeats):
        rng = Random(f"{seed} {suite} {planted} {repeat}")
        steps = DrawnSteps(plan, SUITES[suite](rng), planted, rng)
        texts.append(Repair(plan, steps, lambda line: None).run().text)
        trials.append(steps.trials)
    count = texts.count(FIX) if planted else sum(map(bool, texts))
    is_met = count >= LEAST_FOUND * repeats if planted else count <= MOST_CLAIMED * repeats
    return [f"{count} of {repeats}", f"{fmean(trials):,.0f}"], is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    lines, met = [], []
    with tempfile.TemporaryDirectory() as folder:
        plan = plan_in(Path(folder))
        for suite in SUITES:
            lines.append([suite])
            for planted in (True, False):
                cells, is_met = measure(plan, suite, planted, arguments.repeats, arguments.seed)
                lines[-1] += cells
                met.append(is_met)
    print(tabulate(lines, ("The drop", "Planted fix proven", "Trials", "No fix: gain claimed", "Trials"), "github"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
