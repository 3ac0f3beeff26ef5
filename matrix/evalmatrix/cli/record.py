from typing import TYPE_CHECKING, Any

import click

from evalmatrix.cli.output import note, say
from evalmatrix.cli.run import case_options, execute
from evalmatrix.errors import InputError

if TYPE_CHECKING:
    from evalmatrix.store.records import Row


def _is_incomplete(row: "Row") -> bool:
    return row.verdict == "error" or any(problem.check in ("fixtures", "crash") for problem in row.problems)


def _keep_played(suites: tuple[str, ...], name: str) -> None:
    from evalmatrix.base.files import shown
    from evalmatrix.base.text import plural
    from evalmatrix.run.project import Project
    from evalmatrix.run.recording import keep_played

    project = Project.around()
    run = project.store.open(name)
    cases = project.cases(suites or [project.root / path for path in run.manifest.selection.paths])
    files = list(keep_played(run, cases, project.root))
    for path, added in files:
        say(f"{shown(path)}: {plural(added, 'new fixture')}")
    if any(row.played and row.redacted for row in run.rows()):
        note("The results in redacted trials were left out, since they hold hashes in place of values.")
    elif not files:
        say("Nothing to keep: no real judge played a result for these cases in that run.")


@click.command()
@case_options
@click.option("--run", metavar="RUN", help="Run nothing; keep the results that `play_gaps` gave in this run.")
def record(suites: tuple[str, ...], run: str | None, **options: Any) -> None:
    """Run cases once on the real read tools, and keep their answers as fixtures.

    Only tools known to be read-only run. On a simulated target the calls are those of each case's reference.
    """
    from evalmatrix.api.result import result_of
    from evalmatrix.base.files import shown
    from evalmatrix.base.text import listed, plural
    from evalmatrix.run.job import Job
    from evalmatrix.run.project import Project
    from evalmatrix.run.recording import Recording, can_record

    if run is not None:
        if any(options.values()):
            raise click.UsageError("--run takes only suites beside it, since nothing is run")
        _keep_played(suites, run)
        return
    project = Project.around()
    recording = Recording(project.redactor())
    cases = project.cases(suites, recording.list_tools)
    job = Job(project, suites, options | {"trials": 1}, cases)  # type: ignore[arg-type]
    if not any(map(can_record, job.plan.cases.values())):
        remedy = "add `tools_from` with python or mcp to the suite, or an `agent` block"
        raise InputError(f"these cases have no real tool to record; {remedy}")
    ended = execute(job, recording)
    for path, added in recording.write():
        say(f"{shown(path)}: {plural(added, 'new fixture')}")
    for name in recording.withheld:
        note(f"{name} was not run, as it is not known to be read-only; give it a fixture, or mark it `effect: read`")
    if project.settings.redact:
        note("`redact` applies to recordings: later runs give the model hashes in place of those values.")
    result = result_of(job)
    broken = list(filter(_is_incomplete, result.run.rows()))
    if broken:
        names = listed(dict.fromkeys(row.case for row in broken))
        note(f"Not fully recorded: {names}. The first: {broken[0].problems[0]}")
    if broken or not ended or any(target.metrics.missing for target in result.summary.targets.values()):
        raise click.exceptions.Exit(3)
    say("Recorded. `evalmatrix run` now answers these calls without the real tools.")
