import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from evalmatrix.cli.gate import conclude, gate_options, take_reports
from evalmatrix.cli.output import note, say
from evalmatrix.errors import StorageError

if TYPE_CHECKING:
    from evalmatrix.api.result import Result
    from evalmatrix.run.job import Job
    from evalmatrix.run.real_tools import ToolRunner

F = TypeVar("F", bound=Callable[..., Any])


def case_options(command: F) -> F:
    """Adds the options that `run`, `record` and `repair` share."""
    for option in reversed(
        [
            click.argument("suites", nargs=-1, metavar="[SUITE]..."),
            click.option(
                "-t", "--target", "targets", multiple=True, metavar="PROVIDER:MODEL", help="A model; repeatable."
            ),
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
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match:
        raise click.BadParameter("write it as I/N, such as 2/4")
    return int(match[1]), int(match[2])


def _span(low: float | None, high: float | None, form: str) -> str:
    if low is None or high is None:
        return "unknown"
    if low == high:
        return form.format(low)
    return f"{form.format(low)} to {form.format(high)}"


def _dry_run(job: "Job") -> None:
    from tabulate import tabulate

    from evalmatrix.gate.rounds import most_trials
    from evalmatrix.run.estimate import estimate, total

    manifest = job.plan.manifest
    most = most_trials(manifest) if job.compares or manifest.auto else manifest.trials
    estimates = estimate(job.plan, most, job.resumption.kept if job.resumption else {})
    estimates["total"] = total(estimates.values())
    rows = []
    for name, (low, high) in estimates.items():
        trials = _span(low.trials, high.trials, "{:,}")
        calls = _span(low.calls, high.calls, "{:,}")
        cost = _span(low.cost, high.cost, "${:,.4f}")
        rows.append((name, trials, calls, cost))
    say(tabulate(rows, ("target", "trials", "model calls", "cost"), disable_numparse=True))
    say("\nLow: each case goes as its reference does. High: each runs to max_turns in long replies. Nothing was sent.")
    if job.options.get("reuse"):
        say("The calls that --reuse will save are not taken off, since they are known only once the run is under way.")
    if manifest.extends:
        rule = f"No --trials was given: a case gets {manifest.trials}, and up to {most_trials(manifest)}"
        unused = "" if job.compares else " With no baseline and no --against, none are added."
        say(f"{rule} while more trials can decide a comparison.{unused}")
    for name, info in manifest.targets.items():
        for line in info.notes:
            say(f"{name}: {line}")
        if info.simulated:
            say(f"{name}: simulated, so its cost is nominal")
    for problem in job.missing_credentials():
        note(f"Before a real run: {problem}")


def _announce(job: "Job") -> None:
    from evalmatrix.base.text import plural
    from evalmatrix.gate.rounds import most_trials

    manifest = job.plan.manifest
    trials = "trials as needed" if manifest.auto else plural(manifest.trials, "trial")
    if manifest.extends and job.compares and not manifest.replay_of:
        trials += f" (up to {most_trials(manifest)} where in doubt)"
    targets = plural(len(manifest.targets), "target")
    cases = plural(len(manifest.cases), "case")
    note(f"Run {manifest.id}: {targets} x {cases} x {trials}")


def _has_gaps(result: "Result") -> bool:
    if not result.run.manifest.finished:
        return True
    targets = result.summary.targets.values()
    if any(target.metrics.missing for target in targets):
        return True
    return any(target.errors for target in targets) and any(row.needs_rerun for row in result.run.rows())


def _resume_command(job: "Job") -> str:
    import shlex

    words = ["evalmatrix", "run", "--resume", job.plan.manifest.id]
    for flag, value in (("--max-cost", job.options.get("max_cost")), ("--baseline", job.options.get("baseline"))):
        if value:
            words += [flag, str(value)]
    return shlex.join(words)


def execute(job: "Job", tool_runner: "ToolRunner | None" = None) -> bool:
    """Runs the job with progress, and returns whether it finished.

    Ctrl-C, SIGTERM and a full disk stop it at once. If no run was created by then, the command exits with code 3.
    """
    import asyncio

    from evalmatrix.base.event_loop import cancelled_by_sigterm, run_to_end
    from evalmatrix.cli.progress import progress

    async def until_stopped() -> None:
        with cancelled_by_sigterm(), progress(job.plan.manifest) as watch:
            await job.execute(watch, tool_runner)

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
@click.option("--trials", metavar="N|auto", help="Trials a case.  [default: 5, up to 40 if in doubt]")
@click.option("--dry-run", is_flag=True, help="Print trials, calls and a cost range; send nothing.")
@click.option("--resume", metavar="RUN", help="Run what is missing, errored or edited; --trials tops it up.")
@click.option("--replay", metavar="RUN", help="Use only that run's model replies; no key is needed.")
@click.option("--reuse", metavar="RUN", help="Use that run's replies to identical requests, and pay for the rest.")
@click.option("--shard", metavar="I/N", callback=_shard, help="Run the Ith of N parts; see `merge`.")
@gate_options
def run(suites: tuple[str, ...], dry_run: bool, **options: Any) -> None:
    """Run suites on targets, then gate the run as `compare` does.

    SUITE is a file or a folder, suites/ by default. Targets and trials default to those of evalmatrix.yaml.
    """
    from evalmatrix.api.result import result_of
    from evalmatrix.run.job import Job
    from evalmatrix.run.project import Project

    reports = take_reports(options)
    job = Job(Project.around(), suites, options)  # type: ignore[arg-type]
    if job.resumption:
        for line in job.resumption.notes():
            note(line)
    if dry_run:
        _dry_run(job)
        return
    if not job.missing_credentials():
        _announce(job)
    ended = execute(job)
    result = result_of(job)
    if (not ended or _has_gaps(result)) and not job.plan.manifest.replay_of:
        note(f"To continue: {_resume_command(job)}")
    conclude(result, reports)
