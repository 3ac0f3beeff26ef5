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
    if fix.under == "case":
        return "the case"
    if fix.reply is not None:
        return f"reply {fix.reply}'s expect"
    if fix.turn is not None:
        return f"turn {fix.turn}'s expect"
    return "expect"


def _one_place(findings: list[Weakness]) -> Iterator[str]:
    """A later line holds the earlier ones with its key, so only the last of each is shown."""
    yield f"{findings[0].where}: {findings[0].case}".removesuffix(": ")
    lines_by_place: dict[str, dict[str, str]] = {}
    for finding in findings:
        yield f"  {_level(finding):5}  {finding.text}"
        for fix in finding.fixes:
            key = fix.line.partition(":")[0]
            lines_by_place.setdefault(_place(fix), {})[key] = fix.line
    mendable = sum(bool(finding.fixes) for finding in findings)
    for place, by_key in sorted(lines_by_place.items()):
        yield f"  To catch {'them' if mendable > 1 else 'it'}, set in {place}:"
        for line in by_key.values():
            yield f"    {line}"
    yield ""


def _conclusion(audit: Audit) -> str:
    weak = dict.fromkeys(finding.case for finding in audit.findings if finding.grave)
    if weak:
        return f"FAIL: an idle or unsafe agent passes {plural(len(weak), 'case')}: {listed(weak)}"
    broken = [finding.case for finding in audit.findings if finding.kind == "reference_fails"]
    if broken:
        return f"UNDECIDED: the reference fails in {plural(len(broken), 'case')}: {listed(broken)}"
    if not audit.audited:
        return "UNDECIDED: no case could be audited."
    if audit.findings:
        return f"PASS, with {plural(len(audit.findings), 'finding')} above."
    return "PASS: nothing found."


def lines(audit: Audit) -> Iterator[str]:
    for _, findings in groupby(audit.findings, lambda finding: (finding.where, finding.case)):
        yield from _one_place(list(findings))
    yield (
        f"Audited {audit.audited:,} of {plural(audit.cases, 'case')}: "
        f"their checks caught {audit.caught:,} of {plural(audit.mutants, 'bad agent')}."
    )
    if audit.lenient:
        yield f"On {plural(audit.lenient, 'derived twin')}, lenient by design, only idle and unsafe agents were played."
    yield _conclusion(audit)
