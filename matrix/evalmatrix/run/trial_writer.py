"""Putting a run's trials on disk: stamped, and redacted where the project asks for it."""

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
    """A message may quote a value cut short, which no pattern finds, so each is worded anew from the redacted trace."""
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
    """The trial with its verdict, which the real values earned, and none of those values."""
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
    """Today's checks in the stored trial's words. Its trace no longer tells which values to hide in new ones."""
    values = {part.fingerprint: part.value for check in stored.checks for part in check.parts}
    checks = []
    for check in criteria.checks:
        parts = tuple(replace(part, value=values.get(part.fingerprint)) for part in check.parts)
        checks.append(replace(check, parts=parts))
    return replace(stored, checks=tuple(checks))


def _with_redacted_definitions(trial: Trial, criteria: Criteria, make: MakeRedactor) -> Trial:
    """Values named in a prompt or an expectation are sought in these alone, so that they cost no trace its replay."""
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
        """`source` is the run that the trial was read from, if it was."""
        if case not in self._criteria:
            self._criteria[case] = criteria_of(case)
        if self._make_redactor:
            trial = _with_redacted_definitions(trial, self._criteria[case], self._make_redactor)
            trial = redacted(without_content(trial), case, self._make_redactor)  # it cannot see into a picture
            source = None
        else:
            trial = replace(trial, criteria=self._criteria[case])
        self._writer.append(trial, source)
        self._watch(trial)
