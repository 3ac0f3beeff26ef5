from pathlib import Path

import click

from evalmatrix.cli.output import say

_POSITIVE = click.IntRange(1, 1_000_000)


@click.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=click.Path(path_type=Path))
@click.option("--all", "keep_all", is_flag=True, help="Make a case of every conversation.")
@click.option("--groups", type=_POSITIVE, metavar="N", help="Keep the N commonest tool sequences.  [default: 20]")
@click.option("--per-group", type=_POSITIVE, metavar="N", help="Keep N conversations of each.  [default: 3]")
@click.option("--last-turn", is_flag=True, help="Keep only the last case of each conversation.")
@click.option("--bad", is_flag=True, help="The logs are runs that must fail. All are kept.")
@click.option("--expect", metavar="YAML", help="Expectations for every case, such as '{forbidden: [refund]}'.")
@click.option("--include", metavar="SUITE", type=click.Path(path_type=Path), help="Use this suite's agent and tools.")
@click.option("--name", metavar="NAME", help="Write suites/NAME.yaml.  [default: FILE's name]")
def import_(
    files: tuple[Path, ...],
    keep_all: bool,
    groups: int | None,
    per_group: int | None,
    last_turn: bool,
    bad: bool,
    expect: str | None,
    include: Path | None,
    name: str | None,
) -> None:
    """Turn traces or logs into a draft suite.

    FILE is an export of OpenTelemetry, Jaeger, Langfuse or LangSmith; a log of requests or of a framework's
    messages; the output of `export`; a folder of those; or a promptfoo config. Of more than 20 conversations, a few
    are kept for each sequence of tools.
    """
    from evalmatrix.importing.grouping import SampleLimits
    from evalmatrix.importing.importer import Options, import_files
    from evalmatrix.run.project import Project

    limited = bool(groups or per_group)
    if keep_all and limited:
        raise click.UsageError("--all keeps everything; leave out --groups and --per-group, or --all")
    limits = SampleLimits(per_group, groups, keep_all or (bad and not limited))
    for line in import_files(Project.around(), files, Options(name, include, bad, expect, last_turn, limits)):
        say(line)
