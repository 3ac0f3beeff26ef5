"""Warnings and notes that do not affect the verdict, chiefly about what a pass does not cover."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from evalmatrix.base.text import listed, plural
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.verdicts import Finding
from evalmatrix.store.records import Manifest

_USUAL_FOLDER = "suites"


def caveats(comparison: Comparison) -> Iterator[Finding]:
    yield from _quarantined(comparison)
    yield from _unguarded(comparison)
    if comparison.new:
        brief = f"{plural(len(comparison.new), 'case')} new since {comparison.label}, so not compared"
        yield Finding("warning", "unpaired", brief, f": {listed(sorted(comparison.new))}")
    if comparison.changed:
        cases = plural(len(comparison.changed), "case")
        brief = f"{cases} changed since {comparison.label}, so not compared on the pass rate"
        yield Finding("warning", "unpaired", brief, f": {listed(sorted(comparison.changed))}")


def _quarantined(comparison: Comparison) -> Iterator[Finding]:
    quarantined = [case for case, info in comparison.manifest.cases.items() if info.quarantine]
    failing = comparison.imperfect(quarantined)
    if failing:
        brief = f"{plural(len(failing), 'case')} quarantined and not passing, which does not affect the verdict"
        yield Finding("warning", "quarantine", brief, f": {comparison.scores(failing)}")
    elif quarantined:
        yield Finding("note", "quarantine", "quarantined, and passed every trial", f": {listed(quarantined)}")


def _unguarded(comparison: Comparison) -> Iterator[Finding]:
    """Warns of cases that never pass, since they cannot get worse."""
    never = [
        case for case in comparison.deciding if comparison.tallies[case].failed and not comparison.tallies[case].passed
    ]
    if comparison.reference:
        never = [case for case in never if comparison.comparable(case) and not comparison.before[case].passed]
    if not never:
        return
    where = f", here or in {comparison.label}" if comparison.reference else ""
    if len(never) == 1:
        brief = f"1 case never passes{where}, so it cannot catch a regression"
    else:
        brief = f"{len(never):,} cases never pass{where}, so they cannot catch a regression"
    yield Finding("warning", "unguarded", brief, f": {listed(never)}")


def rewritten(comparison: Comparison) -> Iterator[Finding]:
    """Notes the parts of an agent's requests that the gateway had to rewrite."""
    notes: dict[str, None] = {}
    for trials in comparison.tallies.values():
        notes |= dict.fromkeys(trials.notes)
    for note in notes:
        if note not in comparison.info.notes:
            yield Finding("note", "rewritten", note)


def filtered(manifest: Manifest, root: Path) -> Iterator[Finding]:
    """Warns that the run left out some of the project's cases."""
    if manifest.shard:
        return
    selection = manifest.selection
    parts = []
    if selection.skipped:
        parts.append(f"{len(manifest.cases):,} of {len(manifest.cases) + len(selection.skipped):,} cases")
    if _leaves_out_files(selection.paths, root):
        parts.append(f"only {listed(selection.paths, 3)}")
    if parts:
        yield Finding("warning", "filtered", f"filtered: {', '.join(parts)}")


def _leaves_out_files(paths: tuple[str, ...], root: Path) -> bool:
    if any(map(PurePosixPath(_USUAL_FOLDER).is_relative_to, paths)):
        return False
    for file in (root / _USUAL_FOLDER).rglob("*"):
        is_suite = file.suffix.lower() in (".yaml", ".yml", ".json")
        if is_suite and not any(map(file.relative_to(root).is_relative_to, paths)):
            return True
    return False
