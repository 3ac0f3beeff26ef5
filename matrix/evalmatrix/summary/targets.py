"""The summary of one target: the gate's findings, with its classes, its cases and its figures."""

from collections.abc import Iterator, Mapping, Sequence

from evalmatrix.base.text import listed, plural, points
from evalmatrix.gate.baseline import SavedTarget
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.differences import SetupDifference, differences, observed_in, setup_of
from evalmatrix.gate.judging import Judgement
from evalmatrix.gate.tally import answering_models
from evalmatrix.gate.verdicts import Finding, worst
from evalmatrix.summary.cases import case_summary
from evalmatrix.summary.causes import causes, drifts
from evalmatrix.summary.changes import Measurer
from evalmatrix.summary.edits import EditFinder
from evalmatrix.summary.main_reason import main_reason, unsafe_total
from evalmatrix.summary.records import CaseSummary, Change, ClassSummary, Edit, Histogram, TargetSummary, TargetVerdict


def target_summary(
    judgement: Judgement,
    measurer: Measurer,
    finder: EditFinder | None,
    latency: Histogram | None,
    cost: Histogram | None,
) -> TargetSummary:
    comparison = judgement.comparison
    decisive = [finding for finding in judgement.findings if finding.decides]
    cases = _cases(judgement, decisive, measurer)
    metrics, other_side, change = measurer.group(comparison, cases)
    main = main_reason(comparison, decisive)
    found = _differences(comparison)
    edits = finder.edits(comparison, found) if finder else ()
    return TargetSummary(
        verdict=judgement.verdict or "reference",
        trials=metrics.trials,
        passed=metrics.passed,
        failed=metrics.failed,
        errors=metrics.errors,
        main_reason="; ".join([main.text, *_tools_gone(edits, main.cases, cases)]) if main.text else "",
        main_cases=main.cases,
        other_reasons=main.others,
        rules=tuple(dict.fromkeys(finding.rule for finding in decisive)),
        figures_at_fault=tuple(dict.fromkeys(finding.figure for finding in decisive if finding.figure)),
        latency_remark=next((each.text for each in judgement.findings if _is_latency_remark(each)), ""),
        assurance=_assurance(judgement),
        request_changes=_request_changes(comparison),
        remedy=main.remedy,
        reasons=tuple(finding.text for finding in decisive),
        warnings=(*_lost_expectations(edits), *_warnings(judgement, cases)),
        notes=tuple(_notes(judgement, change)),
        info=comparison.info,
        models=answering_models(comparison.tallies),
        judges=comparison.manifest.judges_of(comparison.target, comparison.manifest.cases),
        compared_with=comparison.reference.about if comparison.reference else None,
        metrics=metrics,
        reference=other_side,
        change=change,
        detectable_drop=judgement.detectable_drop,
        classes=_classes(judgement, decisive, cases, measurer),
        cases=cases,
        gone=judgement.gone,
        causes=causes(comparison),
        drifts=drifts(comparison, cases),
        differences=tuple(each.text for each in found if each.subject != "cases"),  # the gate names edited cases
        edits=edits,
        latency_histogram=latency,
        cost_histogram=cost,
    )


def _cases(judgement: Judgement, decisive: Sequence[Finding], measurer: Measurer) -> dict[str, CaseSummary]:
    held_against: dict[str, list[Finding]] = {}
    for finding in decisive:
        for case in finding.cases:
            held_against.setdefault(case, []).append(finding)
    cases = {}
    for case in judgement.comparison.tallies:
        findings = held_against.get(case, [])
        verdict = _verdict(judgement, [finding.weight for finding in findings])
        cases[case] = case_summary(judgement.comparison, case, verdict, findings, measurer)
    return cases


def _classes(
    judgement: Judgement, decisive: Sequence[Finding], cases: Mapping[str, CaseSummary], measurer: Measurer
) -> dict[str, ClassSummary]:
    classes = {}
    for kind, members in judgement.comparison.by_class(cases).items():
        weights: list[str] = [finding.weight for finding in decisive if finding.kind == kind]
        weights += [cases[case].verdict for case in members]
        metrics, other_side, change = measurer.group(judgement.comparison, members)
        verdict = _verdict(judgement, weights)
        classes[kind] = ClassSummary(verdict=verdict, metrics=metrics, reference=other_side, change=change)
    return classes


def _verdict(judgement: Judgement, weights: Sequence[str]) -> TargetVerdict:
    return "reference" if judgement.verdict is None else worst(weights)


def _request_changes(comparison: Comparison) -> tuple[str, ...]:
    changes: set[str] = set()
    for trials in comparison.tallies.values():
        changes.update(trials.changes)
    return tuple(sorted(changes))


def _differences(comparison: Comparison) -> list[SetupDifference]:
    if comparison.reference is None:
        return []
    now = setup_of(comparison.manifest, comparison.target, observed_in(comparison.tallies))
    if isinstance(comparison.reference.info, SavedTarget):
        before = comparison.reference.info.setup()
    else:
        before = setup_of(comparison.manifest, comparison.reference_target, observed_in(comparison.before))
    return differences(now, before)


def _tools_gone(edits: Sequence[Edit], at_fault: Sequence[str], cases: Mapping[str, CaseSummary]) -> Iterator[str]:
    """Yields a clause for the main reason if a tool was removed from a failing case.

    A renamed tool fails every case that expects the old name, through no fault of the model.
    """
    failing = {case for case in at_fault or cases if cases[case].metrics.failed}
    titles = [edit.title for edit in edits if edit.went and not failing.isdisjoint(edit.cases)]
    yield from (f"but {title}" for title in titles[:1])


def _lost_expectations(edits: Sequence[Edit]) -> Iterator[str]:
    """Warns of removed expectations, since a case that checks less passes more easily."""
    losses = []
    for edit in edits:
        if edit.lost:
            losses += [f"{case} ({listed(edit.lost, 6)})" for case in edit.cases]
    if losses:
        yield f"{plural(len(losses), 'case')} lost expectations: {listed(losses)}"


def _warnings(judgement: Judgement, cases: Mapping[str, CaseSummary]) -> Iterator[str]:
    comparison = judgement.comparison
    warnings = [finding for finding in judgement.findings if finding.weight == "warning"]
    by_class = [finding for finding in warnings if finding.rule == "violations" and finding.kind]
    if len(by_class) > 1:  # of the `--against` target; their total comes first
        yield unsafe_total(comparison, by_class).text
    for finding in warnings:
        yield finding.text
    yield from _lower_within_chance(comparison, cases)


def _lower_within_chance(comparison: Comparison, cases: Mapping[str, CaseSummary]) -> Iterator[str]:
    lower = []
    for name, case in cases.items():
        if case.verdict == "pass" and "regressed" in case.flags and "quarantined" not in case.flags:
            lower.append(name)
    if lower:
        yield f"lower than in {comparison.label}, but within chance: {comparison.scores(lower, 6)}"


def _is_latency_remark(finding: Finding) -> bool:
    return (finding.weight, finding.rule) == ("note", "latency")


def _notes(judgement: Judgement, change: Change | None) -> Iterator[str]:
    if judgement.verdict == "pass" and change:
        yield from _certainty(judgement, change)
    for finding in judgement.findings:
        if finding.weight == "note" and not _is_latency_remark(finding):
            yield finding.text
    yield from judgement.comparison.info.notes


def _certainty(judgement: Judgement, change: Change) -> Iterator[str]:
    """Notes the interval of the change, on a pass only: its estimate can contradict the exact tests of a failure."""
    if judgement.detectable_drop is None or change.interval is None or change.pass_rate is None:
        return
    low, high = change.interval
    note = (
        f"the pass rate is {change.pass_rate * 100:+.1f} points against {judgement.comparison.label} over "
        f"{plural(change.cases, 'case')} (likely between {low * 100:+.1f} and {high * 100:+.1f})"
    )
    yield "; ".join(filter(None, [note, _assurance(judgement)]))


def _assurance(judgement: Judgement) -> str:
    """States the smallest detectable drop. Empty if the run can detect none, which a warning reports."""
    if judgement.verdict != "pass" or judgement.detectable_drop is None or not judgement.can_detect_drop:
        return ""
    return f"this run could detect a drop of about {points(judgement.detectable_drop)} or more"
