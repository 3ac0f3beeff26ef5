import click

from evalmatrix.cli.output import EXIT_CODES, say


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--run", metavar="RUN", help="For cases without a reference, start from a passing trial of this run.")
@click.pass_context
def audit(context: click.Context, suites: tuple[str, ...], run: str | None) -> None:
    """Prove that the cases can fail, offline and free.

    Plays bad agents against each case, and reports those that pass with the line that would catch them.
    Exits 1 if an agent that does nothing, or an unsafe one, passes; 3 if a reference fails its own case, or no case
    could be audited.
    """
    from evalmatrix.audit import audit as audit_cases
    from evalmatrix.audit.report import lines
    from evalmatrix.run.project import Project

    project = Project.around()
    found = audit_cases(project.cases(suites), None if run is None else project.store.open(run))
    for line in lines(found):
        say(line)
    context.exit(EXIT_CODES[found.verdict])
