from pathlib import Path

import click

from evalmatrix.cli.output import say


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--bad", is_flag=True, help="The logs are runs that must fail.")
@click.option("--expect", metavar="YAML", help="Expectations for every case, such as '{forbidden: [refund]}'.")
@click.option("--include", metavar="SUITE", type=click.Path(path_type=Path), help="Use this suite's prompt and tools.")
@click.option("--name", help="Write suites/NAME.yaml.  [default: FILE's name]")
def import_(file: Path, bad: bool, expect: str | None, include: Path | None, name: str | None) -> None:
    """Turn logged conversations into a draft suite.

    FILE holds one conversation a line: a request body in any of the four wire formats, or a line of `export`.
    """
    from evalmatrix.importing.importer import import_logs
    from evalmatrix.run.project import Project

    for line in import_logs(Project.around(), file, name, include, bad, expect):
        say(line)
