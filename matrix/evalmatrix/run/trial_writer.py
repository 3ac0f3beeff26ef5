"""Writes a run's trials to disk, with their case's criteria, and redacted if the project asks for it."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.run.definitions import criteria_of
from evalmatrix.store.attachments import without_content
from evalmatrix.store.records import Criteria, Row, Trial
from evalmatrix.store.redaction import MakeRedactor, structured, structured_definitions
from evalmatrix.store.runs import RunWriter, StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import End, Problem, Step


def _reworded(problems: Sequence[Problem], on_redacted: Sequence[Problem]) -> list[Problem]:
    """Rewords problems from the redacted trace, since a message may quote a truncated value that no pattern finds."""
    texts: dict[tuple[str, int | None, str], str] = {}
    for problem in on_redacted:
        texts.setdefault((problem.check, problem.step, problem.cause), problem.text)
    reworded = []
    for problem in problems:
        vague = f"{problem.check}: the agent {problem.cause} (the details are redacted)"
        reworded.append(replace(problem, text=texts.get((problem.check, problem.step, problem.cause), vague)))
    return reworded


def _without_native(step: Step) -> Step:
    if isinstance(step, End):
        return step
    return replace(step, native=None)


def redacted(trial: Trial, case: Case, make: MakeRedactor) -> Trial:
    """Redacts a trial, keeping the verdict that it got from the real values."""
    redactor = make(list(structured(trial.transcript)))
    steps = tuple(map(redactor.record, trial.transcript))
    gradings = tuple(map(redactor.record, trial.gradings))
    changed = steps != tuple(map(_without_native, trial.transcript))
    problems: Sequence[Problem] = trial.problems
    if problems and (changed or gradings != trial.gradings):
        problems = _reworded(problems, checks.problems(case, steps, gradings))
    end = steps[-1]
    assert isinstance(end, End)
    return replace(
        trial,
        transcript=steps,
        gradings=gradings,
        judge_replies=(),
        user_replies=(),
        problems=tuple(dict.fromkeys(map(redactor.record, problems))),
        status=end.status,
        notes=tuple(map(redactor.text, trial.notes)),
        redacted=changed or trial.redacted,
    )


def _as_stored(criteria: Criteria, stored: Criteria) -> Criteria:
    """Returns today's checks with the stored, already redacted values. A new or edited part gets no value.

    The trace is already redacted, so it no longer shows which values to hide.
    """
    values = {part.fingerprint: part.value for check in stored.checks for part in check.parts}
    checks = []
    for check in criteria.checks:
        parts = tuple(replace(part, value=values.get(part.fingerprint)) for part in check.parts)
        checks.append(replace(check, parts=parts))
    return replace(stored, checks=tuple(checks))


def _with_redacted_definitions(trial: Trial, criteria: Criteria, make: MakeRedactor) -> Trial:
    """Redacts prompts and expectations separately, so that a value found only there does not stop a trace's replay."""
    if trial.redacted:
        criteria = _as_stored(criteria, trial.criteria or Criteria())
    redactor = make([*structured(trial.transcript), *structured_definitions(trial.sent, criteria)])
    return replace(trial, sent=redactor.sent(trial.sent), criteria=redactor.criteria(criteria))


class TrialWriter:
    def __init__(
        self, writer: RunWriter, make_redactor: MakeRedactor | None, watch: Callable[[Row], None] = lambda row: None
    ) -> None:
        self._writer = writer
        self._make_redactor = make_redactor
        self._watch = watch
        self._criteria: dict[Case, Criteria] = {}

    def add(self, trial: Trial, case: Case, source: StoredRun | None = None) -> None:
        """Writes a trial. `source` is the run that it was read from, if any."""
        if case not in self._criteria:
            self._criteria[case] = criteria_of(case)
        if self._make_redactor:
            trial = _with_redacted_definitions(trial, self._criteria[case], self._make_redactor)
            trial = redacted(without_content(trial), case, self._make_redactor)  # redaction cannot see into an image
            source = None
        else:
            trial = replace(trial, criteria=self._criteria[case])
        self._writer.append(trial, source)
        self._watch(trial)
