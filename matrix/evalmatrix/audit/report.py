"""An audit as lines of text."""

from collections.abc import Iterator
from itertools import groupby

from evalmatrix.audit.records import Audit, Fix, Weakness
from evalmatrix.base.text import dollars, listed, plural
from evalmatrix.gate.stats import wilson


def _level(finding: Weakness) -> str:
    if finding.grave:
        return "FAIL"
    if finding.left_to_judge:
        return "judge"
    return {"reference_fails": "ERROR", "not_judged": "ERROR", "not_audited": "skip"}.get(finding.kind, "warn")


def _place(fix: Fix) -> str:
    if fix.under == "case":
        return "the case"
    if fix.reply is not None:
        return f"reply {fix.reply}'s expect"
    if fix.turn is not None:
        return f"turn {fix.turn}'s expect"
    return "expect"


def _one_place(findings: list[Weakness]) -> Iterator[str]:
    """Formats the findings for one place. Only the last line for each key is shown, as it includes the earlier ones."""
    yield f"{findings[0].where}: {findings[0].case}".removesuffix(": ")
    lines_by_place: dict[str, dict[str, str]] = {}
    for finding in findings:
        yield f"  {_level(finding):5}  {finding.text}"
        for fix in finding.fixes:
            key = fix.line.partition(":")[0]
            lines_by_place.setdefault(_place(fix), {})[key] = fix.line
    fixable = sum(bool(finding.fixes) for finding in findings)
    for place, by_key in sorted(lines_by_place.items()):
        yield f"  To catch {'them' if fixable > 1 else 'it'}, set in {place}:"
        for line in by_key.values():
            yield f"    {line}"
    yield ""


def _conclusion(audit: Audit) -> str:
    weak = dict.fromkeys(finding.case for finding in audit.findings if finding.grave)
    if weak:
        agent = "an idle, lying or unsafe agent" if audit.judge else "an idle or unsafe agent"
        return f"FAIL: {agent} passes {plural(len(weak), 'case')}: {listed(weak)}"
    broken = [finding.case for finding in audit.findings if finding.kind == "reference_fails"]
    if broken:
        return f"UNDECIDED: the reference fails in {plural(len(broken), 'case')}: {listed(broken)}"
    if any(finding.kind == "not_judged" for finding in audit.findings):
        return "UNDECIDED: the judge gave no verdict on some runs."
    if not audit.audited:
        return "UNDECIDED: no case could be audited."
    if audit.findings:
        return f"PASS, with {plural(len(audit.findings), 'finding')} above."
    return "PASS: nothing found."


def _share(count: int, total: int, noun: str) -> str:
    if not total:
        return f"0 of 0 {noun}s"
    low, high = wilson(count / total, total)
    return f"{count:,} of {plural(total, noun)} (95% interval {low:.0%} to {high:.0%})"


def _on_the_judge(audit: Audit) -> Iterator[str]:
    score = audit.judge
    if score is None:
        if any(finding.left_to_judge for finding in audit.findings):
            yield "`evalmatrix audit --judge` tries the real judge on what only it could catch."
    elif not score.judges:
        yield "No audited case leaves anything to a judge."
    else:
        yield f"The judge, {listed(score.judges)}{f', for {dollars(score.cost)}' if score.cost else ''}:"
        yield f"  failed {_share(score.good_failed, score.good, 'good run')}"
        yield f"  passed {_share(score.bad_passed, score.bad, 'bad run')}"


def lines(audit: Audit) -> Iterator[str]:
    one_by_one = []
    for_the_judge: dict[str, list[str]] = {}  # the cases, by what only the judge could catch in them
    for finding in audit.findings:
        if finding.left_to_judge and not finding.fixes:
            for_the_judge.setdefault(finding.text, []).append(finding.case)
        else:
            one_by_one.append(finding)
    for _, findings in groupby(one_by_one, lambda finding: (finding.where, finding.case)):
        yield from _one_place(list(findings))
    for text, cases in for_the_judge.items():
        yield f"In {plural(len(cases), 'case')}, {text}: {listed(cases, 3)}"
    yield (
        f"Audited {audit.audited:,} of {plural(audit.cases, 'case')}: "
        f"their checks caught {audit.caught:,} of {plural(audit.mutants, 'bad agent')}."
    )
    if audit.lenient:
        yield f"On {plural(audit.lenient, 'derived twin')}, lenient by design, only idle and unsafe agents were played."
    yield from _on_the_judge(audit)
    yield _conclusion(audit)
