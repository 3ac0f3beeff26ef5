"""What a repair will run, checked before anything is spent."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.errors import InputError
from evalmatrix.gate.rounds import USUAL_TRIALS
from evalmatrix.providers import prices
from evalmatrix.providers.config import load_providers, resolve_targets
from evalmatrix.providers.credentials import missing_credentials
from evalmatrix.providers.provider_file import ModelEntry
from evalmatrix.providers.target import Target
from evalmatrix.repair.split import refuse_too_small, split
from evalmatrix.run.estimate import Amount, estimate
from evalmatrix.run.job import Job
from evalmatrix.run.judge import is_simulated
from evalmatrix.run.options import RunOptions
from evalmatrix.run.project import Project
from evalmatrix.transcript import total_cost
from evalmatrix.wire.append_prompt import appended

ROUNDS = 8
SEARCH_TRIALS = 2
_PROPOSAL_TOKENS = {False: (1000, 50), True: (30_000, 2000)}  # sent and received, at the low and the high end


class TrialCounts(NamedTuple):
    of_candidate: int  # with a text or without
    of_against: int

    @property
    def total(self) -> int:
        return self.of_candidate + self.of_against


class RepairPlan:
    """The plan of a repair. Constructing one validates all input and spends nothing."""

    def __init__(self, project: Project, suites: Sequence[str], options: RunOptions, rounds: int) -> None:
        """`options` are those of the last run, in which the gate compares the candidate with `against`."""
        against = options["against"]
        assert against
        candidates = set(options["targets"]) - {against}
        if len(candidates) != 1:
            raise InputError("repair takes one candidate; name it with -t, and the model to match with --against")
        [name] = candidates
        baseline = project.baseline(options.get("baseline"))
        self.runs_against = against in options["targets"] or not (baseline and against in baseline.targets)
        self.project = project
        self.suites = suites
        self.against = against
        self.rounds = rounds
        self.options = options | {"targets": [name, against] if self.runs_against else [name]}
        self.every = project.cases(suites)
        whole = Job(project, suites, self.options, self.every)
        self.whole = whole.plan
        self.baseline = baseline
        self.candidate = self.whole.targets[name]
        trials = options.get("trials")
        self.proof_trials = trials if isinstance(trials, int) else USUAL_TRIALS
        self.halves = split(list(self.whole.cases.values()), self.every)
        refuse_too_small(self.halves, self.proof_trials)
        self.proposer = self._proposer()
        self._alias = _free_alias(self.candidate, project.root)
        self.repaired = f"{self.candidate.provider}:{self._alias}"
        self.prompt_file = f"prompts/{self._alias}.md"
        self._estimates = estimate(self.whole, 0, {})

    def _proposer(self) -> Target | None:
        """The judge's model; None for the simulated judge."""
        named = next(filter(None, (case.settings.judge_target for case in self.halves.search)), None)
        judge = self.whole.judge_for(self.candidate.name, named)
        if is_simulated(judge):
            if not self.candidate.simulated:
                raise InputError(f"{judge} cannot propose a text for a real model; change or remove judge_target")
            return None
        [proposer] = resolve_targets([judge], self.project.root)
        if prices.model_prices(proposer) is None:
            where = f'add "price" under "models" in providers/{proposer.provider}.yaml'
            raise InputError(f'--max-cost needs a price for "{judge}", which proposes the texts; {where}')
        return proposer

    def missing_credentials(self) -> list[str]:
        return missing_credentials(filter(None, (*self.whole.called, self.proposer)))

    def with_text(self, text: str) -> Target:
        """Returns the candidate with `text` added after any `append_prompt` that it already has."""
        return replace(self.candidate, name=self.repaired, appended=appended(self.candidate.appended, text))

    def model_entry(self) -> JsonObject:
        """What to add to the candidate's provider file."""
        provider, _, alias = self.candidate.name.partition(":")
        entry = load_providers(self.project.root)[provider].models.get(alias) or ModelEntry()
        keys = {"id": self.candidate.model} | entry.model_dump(exclude_defaults=True)
        return {"models": {self._alias: keys | {"append_prompt": self.prompt_file}}}

    def closing_trials(self) -> TrialCounts:
        """Counts the trials of the held-out run and the last run, without any that the gate may add."""
        last = self.whole.manifest.trials * len(self.whole.cases)
        proof = 2 * self.proof_trials * len(self.halves.held_out)
        return TrialCounts(proof + last, last if self.runs_against else 0)

    def estimate(self, *, high: bool) -> Amount:
        """Estimates the repair.

        Low: one round, and each case follows its reference. High: every round, and each case runs to `max_turns`.
        """
        rounds = self.rounds if high else 1
        one_round = SEARCH_TRIALS * len(self.halves.search)
        closing = self.closing_trials()
        counts = {self.candidate.name: (1 + rounds) * one_round + closing.of_candidate}
        if self.runs_against:
            counts[self.against] = one_round + closing.of_against
        calls = rounds if self.proposer else 0
        costs = []
        if self.proposer:
            sent, received = _PROPOSAL_TOKENS[high]
            costs += [prices.estimate(self.proposer, sent, received)] * rounds
        for name, count in counts.items():
            amount = self._estimates[name].high if high else self._estimates[name].low
            calls += amount.calls * count // amount.trials
            costs.append(amount.cost and amount.cost * count / amount.trials)
        return Amount(sum(counts.values()), calls, total_cost(costs))


def _free_alias(candidate: Target, root: Path) -> str:
    """A name that no model entry and no file in prompts/ has."""
    taken = load_providers(root)[candidate.provider].models
    _, _, alias = candidate.name.partition(":")
    stem = re.sub(r"[^\w.-]+", "-", alias, flags=re.ASCII).strip(".-")[:100] + "-repaired"
    name = stem
    number = 1
    while name in taken or (root / "prompts" / f"{name}.md").exists():
        number += 1
        name = f"{stem}-{number}"
    return name
