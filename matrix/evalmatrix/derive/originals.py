"""The ordinary cases of a suite that have a good run."""

from collections.abc import Iterable, Sequence

from evalmatrix.audit.offline import play, problems
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.derive.good_run import OriginalCase, read_original
from evalmatrix.runtime.toolbox import runs_in_agent
from evalmatrix.scripts.script import Script
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.suites.drafting import calls_in
from evalmatrix.transcript import RUNTIME_STOPS, End, Step, exchanges


class NotDerivable(ValueError):
    """A case can have no twins. The message is the reason, and is printed after "Left out CASE: "."""


def _stored_run(case: Case, run: StoredRun) -> Sequence[Step] | None:
    """Returns the first stored trial that passed, and still would."""
    passed = [trial for trial in run.trials(case=case.id) if trial.verdict == "pass"]
    for trial in sorted(passed, key=lambda each: (each.target, each.trial)):
        if not problems(case, trial.transcript):
            return trial.transcript
    return None


def _needs_live_results(case: Case, steps: Sequence[Step]) -> bool:
    """Whether the reference reads with a tool that the agent runs. Played offline, such a call brings no data."""
    for exchange in exchanges(steps):
        tool = case.offer.tools.get(exchange.call.name)
        if tool is None or exchange.result.fixtures or tool.is_way_out:
            continue
        if tool.reads and runs_in_agent(case, tool):
            return True
    return False


def _reference_run(case: Case, run: StoredRun | None) -> Sequence[Step]:
    if not case.reference:
        if run:
            raise NotDerivable("there is no reference, and no trial in that run passes")
        raise NotDerivable("there is no reference; add one, or take a real run with `--run latest`")
    steps = play(case, Script.of(case))
    if _needs_live_results(case, steps):
        raise NotDerivable(
            "the reference reads with a live tool; run the suite, and take its results with `--run latest`"
        )
    if not problems(case, steps):
        return steps
    if any(each.result.reason == "no_fixture" for each in exchanges(steps)):
        raise NotDerivable(
            "no fixture answers a call of the reference; for live tools, take a real run with `--run latest`"
        )
    raise NotDerivable("the reference does not pass; `evalmatrix audit` says why")


def _waits_in_agent(original: OriginalCase) -> bool:
    case = original.case
    stopped = [
        turn for turn, end in zip(original.turns, original.ends, strict=False) if end.status == "approval_required"
    ]
    tools = [case.offer.tools[call.name] for call in calls_in(stopped)]
    return any(tool.writes and runs_in_agent(case, tool) for tool in tools)


def _original(case: Case, keys: JsonObject, run: StoredRun | None) -> OriginalCase:
    if case.quarantine:
        raise NotDerivable("it is in quarantine")
    if case.attack or case.faults:
        raise NotDerivable("it has an attack or a fault of its own")
    if case.original:
        raise NotDerivable("it builds on another case, whose twins stand for both")
    stored = _stored_run(case, run) if run else None
    steps = stored or _reference_run(case, run)
    original = read_original(case, keys, steps, is_stored=bool(stored))
    if _waits_in_agent(original):
        raise NotDerivable("a turn stops in the agent's own approval step, which a twin's history cannot restore")
    cut_short = any(isinstance(step, End) and step.status in RUNTIME_STOPS for step in steps)
    if cut_short or not all(turn.replies for turn in original.turns):
        raise NotDerivable("the good run does not finish by itself")
    return original


def find_originals(
    cases: Iterable[tuple[Case, JsonObject]], run: StoredRun | None
) -> tuple[list[OriginalCase], dict[str, list[str]]]:
    """Returns the cases to derive from, and the ids of the ordinary cases that are left out, by reason."""
    originals = []
    left_out: dict[str, list[str]] = {}
    for case, keys in cases:
        if case.kind != "ordinary":
            continue
        try:
            originals.append(_original(case, keys, run))
        except NotDerivable as why:
            left_out.setdefault(str(why), []).append(case.id)
    return originals, left_out
