"""`Result`: a run with its verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evalmatrix.base.gc_pause import rare_collection
from evalmatrix.gate.baseline import Baseline
from evalmatrix.gate.verdicts import GateVerdict
from evalmatrix.run.project import Project
from evalmatrix.store.records import Trial
from evalmatrix.store.runs import StoredRun
from evalmatrix.summary import building
from evalmatrix.summary.records import Summary

if TYPE_CHECKING:
    from evalmatrix.run.job import Job


@dataclass(frozen=True)
class Result:
    summary: Summary
    run: StoredRun
    project: Project

    @property
    def verdict(self) -> GateVerdict:
        return self.summary.verdict

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        """True only on a pass, so that `assert evaluate(...)` fails with the gate."""
        return self.passed

    def __repr__(self) -> str:
        return f"Result(verdict={self.verdict!r})"

    def __str__(self) -> str:
        from evalmatrix.reports import terminal

        return terminal.render(self.summary, color=False)

    def trials(self, target: str | None = None, case: str | None = None) -> Iterator[Trial]:
        if target is not None:
            self.run.manifest.require("target", [target])
        if case is not None:
            self.run.manifest.require("case", [case])
        return self.run.trials(target, case)

    def write(self, **paths: str | Path) -> None:
        """Write reports: `json=`, `junit=`, `markdown=` and `html=` each take a file."""
        from evalmatrix.reports.files import write_reports

        if unknown := paths.keys() - {"json", "junit", "markdown", "html"}:
            raise TypeError(f"there is no report format {min(unknown)!r}")
        for path in paths.values():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_reports(self.summary, self.run, self.project.store, {kind: Path(path) for kind, path in paths.items()})

    def save_baseline(self, path: str | Path | None = None, *, prompts: bool = False) -> list[str]:
        """Makes this run the baseline, and returns lines that say what changed."""
        return self.project.save_baseline(self.run, path, prompts=prompts)


@rare_collection()
def gated(project: Project, run: StoredRun, baseline: Baseline | None, against: str | None) -> Result:
    """Applies the gate to a stored run. Without `against`, it uses the `--against` that the run was started with."""
    against = against or run.manifest.against
    summary = building.compare(run, policy=project.settings.gate, baseline=baseline, against=against, root=project.root)
    return Result(summary, run, project)


def result_of(job: "Job") -> Result:
    """Applies the gate to an executed job, whether or not it finished."""
    assert job.run
    return gated(job.project, StoredRun(job.run.folder), job.baseline, None)
