import click

from evalmatrix.cli.output import say
from evalmatrix.errors import InputError


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option(
    "-t", "--target", "names", multiple=True, metavar="PROVIDER:MODEL", help="Check the tools against its limits."
)
def validate(suites: tuple[str, ...], names: tuple[str, ...]) -> None:
    """Report every problem in the project's files, offline."""
    from collections.abc import Iterator
    from contextlib import contextmanager

    from evalmatrix.base.text import plural
    from evalmatrix.providers.config import resolve_targets
    from evalmatrix.run import prompts
    from evalmatrix.run.plan import judge_names, user_targets
    from evalmatrix.run.preflight import preflight
    from evalmatrix.run.project import Project

    project = Project.around()
    problems: list[str] = []
    cases = []

    @contextmanager
    def going_on() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            problems.extend(error.problems)

    with going_on():
        configured = project.settings.targets
        names = names or tuple(configured)
    with going_on():
        project.baseline()
    with going_on():
        cases = project.cases(suites)
    with going_on():
        user_targets(cases, project.root)
    with going_on():
        for target in resolve_targets([*names, *judge_names(cases)], project.root):
            if not cases or target.name not in names:
                continue  # a judge is only checked to exist
            refused, notes = preflight(target, cases)
            problems += [*refused, *prompts.problems(target, cases, cases)]
            if target.simulated:
                continue
            for line in notes:
                say(f"{target.name}: {line}")
    if problems:
        raise InputError(*problems)
    files = {case.suite.name for case in cases}
    say(f"{plural(len(cases), 'case')} in {plural(len(files), 'suite')}: no problem found.")
