from typing import Any

import click

from evalmatrix.cli.gate import conclude, gate_options, take_reports
from evalmatrix.cli.output import note


@click.command()
@click.argument("run", default="latest")
@gate_options
def rescore(run: str, **options: Any) -> None:
    """Judge a stored run by today's expectations, with no model call.

    The result is a new run; the stored one stays as it is.
    """
    from evalmatrix.api.result import gated
    from evalmatrix.base.text import listed
    from evalmatrix.run.project import Project
    from evalmatrix.run.rescore import Rescoring
    from evalmatrix.run.trial_writer import TrialWriter
    from evalmatrix.store.runs import StoredRun

    reports = take_reports(options)
    project = Project.around()
    stored = project.store.open(run)
    baseline = project.baseline(options["baseline"])
    suites = [project.root / path for path in stored.manifest.selection.paths]
    rescoring = Rescoring(stored, project.cases(suites))
    with project.store.create(project.fit_to_store(rescoring.manifest)) as writer:
        recorder = TrialWriter(writer, project.redactor())
        for trial in rescoring.trials():
            recorder.add(trial, rescoring.cases[trial.case], rescoring.run)
    note(f"Rescored {stored.manifest.id} as run {rescoring.manifest.id}.")
    if rescoring.traceless:
        note(f"New, or with other input or write tools, so not judged: {listed(rescoring.traceless)}.")
        note(f"To run just those: evalmatrix run --resume {rescoring.manifest.id}")
    conclude(gated(project, StoredRun(writer.folder), baseline, options["against"]), reports)
