from typing import Any

import click

from evalmatrix.cli.gate import conclude, gate_options, take_reports


@click.command()
@click.argument("run", default="latest")
@gate_options
def compare(run: str, **options: Any) -> None:
    """Gate a stored run against the baseline or another target."""
    from evalmatrix import api

    reports = take_reports(options)
    conclude(api.compare(run, **options), reports)
