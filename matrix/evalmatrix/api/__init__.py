"""The Python API. Bad input raises `InputError` before anything is spent."""

from pathlib import Path
from typing import Unpack

from evalmatrix.api.result import Result, gated, result_of
from evalmatrix.errors import refuse_empty
from evalmatrix.run.options import GateOptions, RunOptions
from evalmatrix.run.project import Project


def _project(root: str | Path | None) -> Project:
    return Project.around() if root is None else Project(Path(root))


async def evaluate_async(*suites: str | Path, root: str | Path | None = None, **options: Unpack[RunOptions]) -> Result:
    """Runs suites like `evalmatrix run`, in the running event loop. Suite paths are relative to `root`, if given."""
    from evalmatrix.run.job import Job

    job = Job(_project(root), [Path(root or "", suite) for suite in suites], options)
    await job.execute()
    return result_of(job)


def evaluate(*suites: str | Path, root: str | Path | None = None, **options: Unpack[RunOptions]) -> Result:
    """Runs suites like `evalmatrix run`. It blocks until the run ends, and also works inside a running event loop."""
    from evalmatrix.base.event_loop import run_to_end

    return run_to_end(evaluate_async(*suites, root=root, **options))


def compare(run: str = "latest", *, root: str | Path | None = None, **options: Unpack[GateOptions]) -> Result:
    """Applies the gate to a stored run, like `evalmatrix compare`."""
    refuse_empty(options)
    project = _project(root)
    return gated(project, project.store.open(run), project.baseline(options.get("baseline")), options.get("against"))
