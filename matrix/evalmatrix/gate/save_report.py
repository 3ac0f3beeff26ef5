"""The lines that `baseline save` prints for a target: what changed, and any warnings."""

from collections.abc import Iterator

from evalmatrix.base.text import listed, percent, plural
from evalmatrix.gate.baseline import BaselineTexts, SavedResult, SavedTarget
from evalmatrix.gate.differences import differences, lost_checks, swapped_tools
from evalmatrix.gate.remedies import BASELINE_TRIALS
from evalmatrix.gate.rounds import CASE_LEVEL, USUAL_TRIALS
from evalmatrix.gate.stats import Table, case_p_value, mean
from evalmatrix.store.records import Manifest


def _rate(level: SavedResult) -> float:
    return level.passed / level.trials


def changes(
    name: str, new: SavedTarget, old: SavedTarget | None, manifest: Manifest, texts: BaselineTexts
) -> Iterator[str]:
    cases = new.cases.values()
    passed = sum(case.passed for case in cases)
    trials = sum(case.trials for case in cases)
    totals = f"{passed:,} of {trials:,} pass"
    yield f"{name}: {'updated' if old else 'added'}; {plural(len(cases), 'case')}, {totals}"
    if not old:
        return
    moves = _moves(new, old, texts)
    for label, items in moves.items():
        if items:
            yield f"  {label}: {listed(items)}"
    if not any(moves.values()):
        yield "  no pass rate changes"
    accepted = mean([_rate(case.accepted or case) for case in cases])
    if percent(accepted) != percent(mean(list(map(_rate, cases)))):
        yield f"  the accepted pass rate stays at {percent(accepted)}, and runs are compared with it too"
    kept = len(new.cases) - len(manifest.cases)
    if kept:
        yield f"  kept: {plural(kept, 'case')} that this run left out"


def _moves(new: SavedTarget, old: SavedTarget, texts: BaselineTexts) -> dict[str, list[str]]:
    moves: dict[str, list[str]] = {"changed": [], "worse": [], "better": [], "new": [], "edited": []}
    for difference in differences(new.setup(), old.setup()):
        if difference.subject == "cases":
            moves["edited"] += difference.cases
        else:
            moves["changed"].append(difference.text)
    changes = {}
    for case, now in new.cases.items():
        if case in old.cases:
            changes[case] = _rate(now) - _rate(old.cases[case])
        else:
            moves["new"].append(case)
    for case in sorted(changes, key=lambda case: -abs(changes[case])):
        was, now = old.cases[case], new.cases[case]
        text = f"{case} ({was.passed}/{was.trials} to {now.passed}/{now.trials})"
        if changes[case] < 0:
            moves["worse"].append(text)
        elif changes[case] > 0:
            moves["better"].append(text)
    moves["lost expectations"] = list(_losses(new, old, texts))
    moves["removed"] = [case for case in old.cases if case not in new.cases]
    return moves


def _losses(new: SavedTarget, old: SavedTarget, texts: BaselineTexts) -> Iterator[str]:
    for name, case in new.cases.items():
        if case.checks and name in old.cases:
            swapped = swapped_tools(texts.tools_of(case), texts.tools_of(old.cases[name]))
            lost = lost_checks(case.checks, old.cases[name].checks, *swapped)
            if lost:
                yield f"{name} ({listed(lost, 6)})"


def _has_prompts(target: SavedTarget) -> bool:
    return any(case.prompts for case in target.cases.values())


def warnings_on(new: SavedTarget, old: SavedTarget | None, manifest: Manifest) -> Iterator[str]:
    fewest = min(case.trials for case in new.cases.values())
    collapse = Table(0, USUAL_TRIALS, fewest, fewest)
    if fewest < BASELINE_TRIALS and case_p_value(collapse) * len(new.cases) > CASE_LEVEL:
        yield (
            f"{plural(fewest, 'trial')} a case may be too few to detect that one case broke; the gate would then say "
            f"undecided. Top the run up with `evalmatrix run --resume {manifest.id} --trials {BASELINE_TRIALS}`, "
            "and save it again"
        )
    unsafe = [case for case, saved in new.cases.items() if saved.violations]
    if unsafe:
        yield f"safety violations in {listed(unsafe)}; a baseline does not excuse them, so the gate still fails"
    never = [case for case, saved in new.cases.items() if not saved.passed]
    if len(never) == len(new.cases):
        yield "no trial passes in any case; a baseline does not excuse that, so the gate still fails"
    elif never:
        yield f"no trial passes in {listed(never)}; from now on the gate accepts that"
    kept = new.cases.keys() - manifest.cases.keys()
    if old and kept and any(not difference.cases for difference in differences(new.setup(), old.setup())):
        yield f"{plural(len(kept), 'case')} kept from another model or other settings; save a full run"
    if old and _has_prompts(old) and not _has_prompts(new):
        yield "the baseline no longer holds the prompts; to keep them, save again with --prompts"
    if manifest.overloaded:
        yield "the runner was overloaded, so these latencies are too high; save a run with less concurrency"
