from pathlib import Path

import click

from evalmatrix.cli.output import say


@click.group()
def baseline() -> None:
    """Keep the baseline that runs are compared with."""


@baseline.command()
@click.argument("run", default="latest")
@click.option("-t", "--target", "targets", multiple=True, metavar="TARGET", help="Only this target; repeatable.")
@click.option(
    "--baseline",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Use this in place of results/baseline.json.",
)
@click.option("--prompts", is_flag=True, help="Store the prompts too, so that CI can show their changes.")
def save(run: str, targets: tuple[str, ...], path: Path | None, prompts: bool) -> None:
    """Make a run the baseline of its targets. Other targets' baselines stay."""
    from evalmatrix.run.project import Project

    project = Project.around()
    for line in project.save_baseline(project.store.open(run), path, targets, prompts=prompts):
        say(line)
