import click

from evalmatrix.cli.output import EXIT_CODES, note, say


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--run", metavar="RUN", help="For cases without a reference, start from a passing trial of this run.")
@click.option("--judge", is_flag=True, help="Also test the real judge on good and bad runs, at a cost.")
@click.option("-t", "--target", metavar="TARGET", help="With --judge: the judge, for suites with no judge_target.")
@click.option(
    "--max-cost",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="USD",
    help="With --judge: never spend more than this.",
)
@click.pass_context
def audit(
    context: click.Context,
    suites: tuple[str, ...],
    run: str | None,
    judge: bool,
    target: str | None,
    max_cost: float | None,
) -> None:
    """Check that bad agents would fail the cases.

    Without --judge this is offline and free.

    Plays bad agents against each case, and reports those that pass with the line that would catch them.
    Exits 1 if an agent that does nothing, or an unsafe one, passes, or if the judge passes a bad run; 3 if a
    reference fails its own case, or no case could be audited.
    """
    from evalmatrix.audit import audit as audit_cases
    from evalmatrix.audit.judge import JudgeAudit
    from evalmatrix.audit.report import lines
    from evalmatrix.run.judge import is_simulated
    from evalmatrix.run.project import Project

    if not judge and (target or max_cost):
        raise click.UsageError("-t and --max-cost go with --judge; without it the audit calls no model")
    project = Project.around()
    real_targets = [name for name in project.settings.targets if not is_simulated(name)]
    default_judge = target or next(iter(real_targets), "")
    judge_audit = JudgeAudit(project.root, default_judge, max_cost, note) if judge else None
    found = audit_cases(project.cases(suites), None if run is None else project.store.open(run), judge_audit)
    for line in lines(found):
        say(line)
    context.exit(EXIT_CODES[found.verdict])
