import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from evalmatrix.cli.gate import conclude, gate_options, take_reports
from evalmatrix.cli.output import note, say
from evalmatrix.errors import StorageError

if TYPE_CHECKING:
    from evalmatrix.run.job import Job
    from evalmatrix.run.real_tools import Workshop

F = TypeVar("F", bound=Callable[..., Any])


def case_options(command: F) -> F:
    """The options that `run` and `record` share."""
    for option in reversed(
        [
            click.argument("suites", nargs=-1, metavar="[SUITE]..."),
            click.option("-t", "--target", "targets", multiple=True, metavar="PROVIDER:MODEL", help="Repeatable."),
            click.option("--class", "classes", multiple=True, metavar="CLASS", help="Only this class; repeatable."),
            click.option("--case", "cases", multiple=True, metavar="ID", help="Only this id or glob; repeatable."),
            click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only cases with this tag; repeatable."),
            click.option("--max-cost", type=float, metavar="USD", help="Never spend more than this."),
        ]
    ):
        command = option(command)
    return command


def _shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)):
        raise click.BadParameter("write it as I/N, such as 2/4")
    return int(match[1]), int(match[2])


def _dry_run(job: "Job") -> None:
    from tabulate import tabulate

    from evalmatrix.run.estimate import estimate, total

    def span(low: float | None, high: float | None, form: str) -> str:
        if low is None or high is None:
            return "unknown"
        return form.format(low) if low == high else f"{form.format(low)} to {form.format(high)}"

    estimates = estimate(job.plan)
    rows = [
        (
            name,
            span(low.trials, high.trials, "{:,}"),
            span(low.calls, high.calls, "{:,}"),
            span(low.cost, high.cost, "${:,.4f}"),
        )
        for name, (low, high) in (estimates | {"total": total(estimates.values())}).items()
    ]
    say(tabulate(rows, ("target", "trials", "model calls", "cost"), disable_numparse=True))
    say("\nLow: each case goes as its reference does. High: each runs to max_turns in long replies. Nothing was sent.")
    for name, info in job.plan.manifest.targets.items():
        for line in (*info.notes, *["simulated, so its cost is nominal"] * info.simulated):
            say(f"{name}: {line}")
    for problem in job.missing_credentials():
        note(f"Before a real run: {problem}")


def execute(job: "Job", workshop: "Workshop | None" = None) -> bool:
    """Run the job with progress. Whether it went to its end: Ctrl-C, SIGTERM and a full disk stop it at once."""
    import asyncio
    import signal
    from contextlib import suppress

    from evalmatrix.base.loops import run_to_end
    from evalmatrix.cli.progress import progress

    async def until_stopped() -> None:
        task = asyncio.current_task()
        assert task
        with suppress(NotImplementedError):  # on Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        with progress(job.plan.manifest) as watch:
            await job.execute(watch, workshop)

    try:
        run_to_end(until_stopped())
    except (KeyboardInterrupt, asyncio.CancelledError, StorageError) as error:
        note(str(error) or "Interrupted.")
        if job.run is None:
            raise click.exceptions.Exit(3) from None
        return False
    return True


@click.command()
@case_options
@click.option("--trials", metavar="N|auto", help="For each target and case.  [default: 5]")
@click.option("--dry-run", is_flag=True, help="Print trials, calls and a cost range; send nothing.")
@click.option("--resume", metavar="RUN", help="Run only what is missing, errored or edited since.")
@click.option("--replay", metavar="RUN", help="Use that run's model replies; no key is needed.")
@click.option("--shard", metavar="I/N", callback=_shard, help="Run the Ith of N parts; see `merge`.")
@gate_options
def run(suites: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Run suites on targets, then gate the run as `compare` does.

    SUITE is a file or a folder, suites/ by default. Targets and trials default to those of evalmatrix.yaml.
    """
    import shlex

    from evalmatrix.api.result import result_of
    from evalmatrix.base.text import plural
    from evalmatrix.run.job import Job
    from evalmatrix.run.project import Project

    reports = take_reports(options)
    job = Job(Project.around(), suites, options)  # type: ignore[arg-type]
    if dry_run:
        _dry_run(job)
        return
    manifest = job.plan.manifest
    if not job.missing_credentials():
        trials = "trials as needed" if manifest.auto else plural(manifest.trials, "trial")
        sizes = plural(len(manifest.targets), "target"), plural(len(manifest.cases), "case"), trials
        note(f"Run {manifest.id}: {' x '.join(sizes)}")
    ended = execute(job)
    result = result_of(job)
    unfinished = not ended or any(target.errors or target.metrics.missing for target in result.summary.targets.values())
    if (unfinished or not result.run.manifest.finished) and not manifest.replay_of:
        kept = [
            word
            for key in ("max_cost", "baseline")
            if options[key]
            for word in (f"--{key.replace('_', '-')}", str(options[key]))
        ]
        note(f"To continue: {shlex.join(['evalmatrix', 'run', '--resume', manifest.id, *kept])}")
    conclude(result, reports)
