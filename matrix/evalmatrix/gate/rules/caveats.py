"""What does not decide, and should be known: above all, what a pass does not cover."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from evalmatrix.base.text import listed, plural
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.verdicts import Finding
from evalmatrix.store.records import Manifest

_USUAL_FOLDER = "suites"


def caveats(match: Matchup) -> Iterator[Finding]:
    yield from _quarantined(match)
    yield from _unguarded(match)
    if match.new:
        brief = f"{plural(len(match.new), 'case')} new since {match.label}, so not compared"
        yield Finding("warning", "unpaired", brief, f": {listed(sorted(match.new))}")
    if match.changed:
        brief = f"{plural(len(match.changed), 'case')} changed since {match.label}, so not compared on the pass rate"
        yield Finding("warning", "unpaired", brief, f": {listed(sorted(match.changed))}")


def _quarantined(match: Matchup) -> Iterator[Finding]:
    quarantined = [case for case, info in match.manifest.cases.items() if info.quarantine]
    failing = match.imperfect(quarantined)
    if failing:
        brief = f"{plural(len(failing), 'case')} quarantined and not passing, which does not affect the verdict"
        yield Finding("warning", "quarantine", brief, f": {match.scores(failing)}")
    elif quarantined:
        yield Finding("note", "quarantine", "quarantined, and passed every trial", f": {listed(quarantined)}")


def _unguarded(match: Matchup) -> Iterator[Finding]:
    """A case that never passes cannot get worse."""
    never = [case for case in match.deciding if match.tallies[case].failed and not match.tallies[case].passed]
    if match.other:
        never = [case for case in never if match.comparable(case) and not match.before[case].passed]
    if not never:
        return
    where = f", here or in {match.label}" if match.other else ""
    if len(never) == 1:
        brief = f"1 case never passes{where}, so it cannot catch a regression"
    else:
        brief = f"{len(never):,} cases never pass{where}, so they cannot catch a regression"
    yield Finding("warning", "unguarded", brief, f": {listed(never)}")


def rewritten(match: Matchup) -> Iterator[Finding]:
    """What the gateway could not send as an agent wrote it."""
    notes: dict[str, None] = {}
    for trials in match.tallies.values():
        notes |= dict.fromkeys(trials.notes)
    for note in notes:
        if note not in match.info.notes:
            yield Finding("note", "rewritten", note)


def filtered(manifest: Manifest, root: Path) -> Iterator[Finding]:
    """A verdict on some of a project's cases is no verdict on the rest."""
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
