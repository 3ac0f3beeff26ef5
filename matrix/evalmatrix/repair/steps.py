"""The steps of a repair that cost money: runs and proposals. Each is paid for once, even across a stop."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from evalmatrix.base.event_loop import cancelled_by_sigterm, run_to_end
from evalmatrix.base.files import replace_file, shown
from evalmatrix.base.jsonvalue import encode, fingerprint
from evalmatrix.errors import InputError, RunStopped
from evalmatrix.providers.client import Pool
from evalmatrix.providers.target import Target
from evalmatrix.repair.plan import RepairPlan
from evalmatrix.repair.proposals import has_text, is_outage
from evalmatrix.run.job import Job
from evalmatrix.run.judge import JudgeAnswer, ask
from evalmatrix.run.options import RunOptions
from evalmatrix.run.plan import RepairTargets, plan_fingerprint
from evalmatrix.scripts.models import GULLIBLE_CURE
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Request


class Journal(msgspec.Struct):
    """How far a repair has come."""

    texts: list[str] = []  # as they were proposed
    runs: dict[str, str] = {}  # their ids, by step
    settled: list[str] = []  # the steps whose errors are not run again, since the search has moved past them
    search_ended: bool = False


class Steps:
    """Runs the steps of a repair. Each raises `RunStopped` if the repair cannot go on for now."""

    def __init__(self, plan: RepairPlan, execute: Callable[[Job], bool]) -> None:
        """`execute` runs a job, and says whether it went to its end."""
        self._plan = plan
        self._execute = execute
        self._store = plan.project.store
        key = fingerprint(plan_fingerprint(plan.whole), plan.proof_trials)  # after an edit, a repair starts anew
        self._path = self._store.folder / f".repair-{key}.json"
        self.continues = self._path.exists()
        self.journal = _read_journal(self._path) if self.continues else Journal()
        self.spent = 0.0  # USD, by this command
        self.trials = 0  # in all the runs of this repair
        self.cap = plan.options["max_cost"] or 0.0

    def save(self) -> None:
        self._store.prepare()
        replace_file(self._path, encode(self.journal), 0o600)

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)

    def search_run(self, targets: Sequence[Target], trials: int) -> StoredRun:
        """Runs the search half."""
        step = _step("search", targets)
        run = self._stored(step)
        if not (run and step in self.journal.settled):
            against = self._plan.against if targets[0] is self._plan.candidate else None
            run = self._run(step, targets, _only(self._plan.halves.search, trials, against))
            self.journal.settled.append(step)
            self.save()
        return self._counted(run)

    def proof_run(self, repaired: Target) -> StoredRun:
        """Runs the held-out half, with a fixed number of trials."""
        plan = self._plan
        options = _only(plan.halves.held_out, plan.proof_trials, plan.candidate.name)
        return self._counted(self._run(_step("proof", [repaired]), [repaired, plan.candidate], options))

    def last_run(self, targets: Sequence[Target]) -> StoredRun:
        """Runs all the cases as an ordinary run. If it is incomplete, the gate says so."""
        return self._counted(self._run(_step("last", targets), targets, RunOptions(), must_be_whole=False))

    def _stored(self, step: str) -> StoredRun | None:
        return self._store.find(self.journal.runs.get(step, ""))

    def _counted(self, run: StoredRun) -> StoredRun:
        self.trials += sum(1 for _ in run.rows())
        return run

    def _run(self, step: str, targets: Sequence[Target], own: RunOptions, *, must_be_whole: bool = True) -> StoredRun:
        plan = self._plan
        by_name = {target.name: target for target in targets}
        options = plan.options | own | {"targets": list(by_name)}
        if stored := self._stored(step):
            options["resume"] = stored.manifest.id
        job = Job(plan.project, plan.suites, options, plan.every, RepairTargets(by_name, plan.against))
        self.journal.runs[step] = job.plan.manifest.id
        self.save()
        job.spent = self.spent
        ended = self._execute(job)
        self.spent = job.spent
        if not ended:
            raise RunStopped("it was interrupted")
        assert job.run
        run = StoredRun(job.run.folder)
        if must_be_whole:
            _require_whole(run)
        return run

    def propose(self, request: Request) -> tuple[str, str]:
        """Asks for a text. Returns it, or else the reason why there is none."""
        text = GULLIBLE_CURE
        if self._plan.proposer:
            answer = run_to_end(self._ask(self._plan.proposer, request))
            if answer.arguments is None:
                return "", self._plan.project.redacted(answer.error)
            text = answer.arguments["text"].replace("\r\n", "\n").strip()
        self.journal.texts.append(text)
        self.save()
        return text, ""

    async def _ask(self, proposer: Target, request: Request) -> JudgeAnswer:
        async with Pool([proposer], max_cost=self.cap, spent=self.spent) as pool:
            try:
                with cancelled_by_sigterm():
                    return await ask(pool.client(proposer.name), request, has_text)
            finally:
                self.spent = pool.spent


def _read_journal(path: Path) -> Journal:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Journal)
    except msgspec.DecodeError as error:
        raise InputError(f"{shown(path)}: is damaged ({error}); remove it to start the repair anew") from None


def _step(kind: str, targets: Sequence[Target]) -> str:
    return f"{kind} {fingerprint([(target.name, target.appended) for target in targets])}"


def _only(cases: Sequence[Case], trials: int, against: str | None) -> RunOptions:
    return RunOptions(cases=[case.id for case in cases], trials=trials, against=against)


def _require_whole(run: StoredRun) -> None:
    """Raises `RunStopped` if the run or a target was stopped, or if most of a target's trials met an outage.

    Such a run says nothing about a text.
    """
    if run.manifest.stopped:
        raise RunStopped(run.manifest.stopped)
    for name, info in run.manifest.targets.items():
        if info.stopped:
            raise RunStopped(f"{name}: {info.stopped}")
        rows = list(run.rows(name))
        lost = list(filter(is_outage, rows))
        if 2 * len(lost) > len(rows):
            raise RunStopped(f"most trials of {name} ended in an error: {lost[0].problems[0].text}")
