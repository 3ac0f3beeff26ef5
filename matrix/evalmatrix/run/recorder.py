"""Putting a run's trials on disk: stamped, and redacted where the project asks for it."""

from collections.abc import Callable

from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.store.attachments import without_content
from evalmatrix.store.records import Row, Trial
from evalmatrix.store.redaction import MakeRedactor, structured
from evalmatrix.store.runs import RunWriter, StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, End


def redacted(trial: Trial, case: Case, make: MakeRedactor) -> Trial:
    """The trial with its verdict, which the real values earned, and none of those values."""
    redactor = make(list(structured(trial.transcript)))
    steps, gradings = tuple(map(redactor.record, trial.transcript)), tuple(map(redactor.record, trial.gradings))
    bare = tuple(replace(step, native=None) if isinstance(step, Assistant) else step for step in trial.transcript)
    problems, changed = trial.problems, steps != bare
    if problems and (changed or gradings != trial.gradings):
        # A message may quote a value cut short, which no pattern finds, so each is worded anew from the new trace.
        anew = {
            (each.check, each.step, each.cause): each.text for each in reversed(checks.problems(case, steps, gradings))
        }
        fallback = "{0.check}: the agent {0.cause} (the details are redacted)"
        problems = tuple(
            replace(each, text=anew.get((each.check, each.step, each.cause), fallback.format(each)))
            for each in problems
        )
    end = steps[-1]
    assert isinstance(end, End)
    problems = tuple(dict.fromkeys(map(redactor.record, problems)))
    return replace(
        trial,
        transcript=steps,
        gradings=gradings,
        problems=problems,
        status=end.status,
        redacted=changed or trial.redacted,
    )


class Recorder:
    def __init__(
        self, writer: RunWriter, make_redactor: MakeRedactor | None, watch: Callable[[Row], None] = lambda row: None
    ) -> None:
        self._writer, self._make_redactor, self._watch = writer, make_redactor, watch

    def add(self, trial: Trial, case: Case, source: StoredRun | None = None) -> None:
        """`source` is the run that the trial was read from, if it was."""
        if self._make_redactor:  # it cannot see into a picture, so none is kept
            trial = redacted(without_content(trial), case, self._make_redactor)
            source = None
        self._writer.append(trial, source)
        self._watch(trial)
