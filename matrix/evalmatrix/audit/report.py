"""An audit as lines of text."""

from collections.abc import Iterator
from itertools import groupby

from evalmatrix.audit.findings import Audit, Fix, Weakness
from evalmatrix.base.text import listed, plural


def _level(finding: Weakness) -> str:
    if finding.grave:
        return "FAIL"
    if finding.left_to_judge:
        return "judge"
    return {"reference_fails": "ERROR", "not_audited": "skip"}.get(finding.kind, "warn")


def _place(fix: Fix) -> str:
    return "the case" if fix.under == "case" else "expect" if fix.turn is None else f"turn {fix.turn}'s expect"


def _one_place(findings: list[Weakness]) -> Iterator[str]:
    """A later line holds the earlier ones with its key, so only the last of each is shown."""
    yield f"{findings[0].where}: {findings[0].case}".removesuffix(": ")
    yield from (f"  {_level(finding):5}  {finding.text}" for finding in findings)
    last = {(_place(fix), fix.line.partition(":")[0]): fix for finding in findings for fix in finding.fixes}
    for place, fixes in groupby(sorted(last.values(), key=_place), _place):
        yield f"  To catch {'them' if sum(bool(each.fixes) for each in findings) > 1 else 'it'}, set in {place}:"
        yield from (f"    {fix.line}" for fix in fixes)
    yield ""


def _conclusion(audit: Audit) -> str:
    if weak := dict.fromkeys(finding.case for finding in audit.findings if finding.grave):
        return f"FAIL: an idle or unsafe agent passes {plural(len(weak), 'case')}: {listed(weak)}"
    if broken := [finding.case for finding in audit.findings if finding.kind == "reference_fails"]:
        return f"UNDECIDED: the reference fails in {plural(len(broken), 'case')}: {listed(broken)}"
    if not audit.audited:
        return "UNDECIDED: no case could be audited."
    return f"PASS, with {plural(len(audit.findings), 'finding')} above." if audit.findings else "PASS: nothing found."


def lines(audit: Audit) -> Iterator[str]:
    for _, findings in groupby(audit.findings, lambda finding: (finding.where, finding.case)):
        yield from _one_place(list(findings))
    yield (
        f"Audited {audit.audited:,} of {plural(audit.cases, 'case')}: "
        f"their checks caught {audit.caught:,} of {plural(audit.mutants, 'bad agent')}."
    )
    yield _conclusion(audit)
