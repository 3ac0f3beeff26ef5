import click

from evalmatrix.cli.output import say


@click.command()
@click.argument("suites", nargs=-1, metavar="[SUITE]...")
@click.option("--run", metavar="RUN", help="Take each case's good run from a passing trial of this run.")
@click.option(
    "--per-class",
    type=click.IntRange(1, 10_000),
    default=10,
    show_default=True,
    metavar="N",
    help="The most twins of one class for each suite.",
)
@click.option(
    "-t", "--target", "targets", multiple=True, metavar="PROVIDER:MODEL", help="Estimate the twins' cost on it."
)
def derive(suites: tuple[str, ...], run: str | None, per_class: int, targets: tuple[str, ...]) -> None:
    """Write harder variants (twins) of the ordinary cases.

    They go to NAME.derived.yaml beside each suite. No model is called, and a file that you edited is left alone.
    """
    from evalmatrix.derive import deriving
    from evalmatrix.run.project import Project

    for line in deriving.derive(Project.around(), suites, run, per_class, targets):
        say(line)
