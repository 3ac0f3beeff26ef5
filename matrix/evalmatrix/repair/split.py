"""Splits the cases into a search half and a held-out half."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import plural, points
from evalmatrix.errors import InputError
from evalmatrix.gate.rounds import USUAL_TRIALS
from evalmatrix.gate.stats import Table, detectable_drop
from evalmatrix.suites.case import Case

LEAST_PROVABLE_GAIN = 0.4  # a held-out half that cannot detect even this gain is too small


class CaseSplit(NamedTuple):
    search: list[Case]
    held_out: list[Case]


def _original(case: Case) -> str:
    """Returns the id of a case's original. An older twin that was written as a copy shows it only in its id."""
    if "derived" in case.tags and not case.original:
        return case.id.rpartition(".")[0]
    return case.original


def _families(cases: Sequence[Case], every: Sequence[Case]) -> list[list[Case]]:
    """Each original with its twins, even if a filter has left the original out."""
    originals = {case.id: _original(case) for case in every}
    families: dict[str, list[Case]] = {}
    for case in cases:
        root = case.id
        while originals.get(root):
            root = originals[root]
        families.setdefault(root, []).append(case)
    return list(families.values())


def split(cases: Sequence[Case], every: Sequence[Case]) -> CaseSplit:
    """Splits each suite and class as evenly as it can, and the same cases always in the same way.

    Twins stay with their original, and quarantined cases are left out.
    """
    halves = CaseSplit([], [])
    counts = [Counter[tuple[str, str]]() for _ in halves]
    families = _families([case for case in cases if not case.quarantine], every)
    for family in sorted(families, key=lambda family: (-len(family), fingerprint(family[0].id))):
        groups = [(case.suite.name, case.kind) for case in family]
        loads = [(sum(count[group] for group in groups), count.total()) for count in counts]
        side = loads.index(min(loads))
        halves[side].extend(family)
        counts[side].update(groups)
    return halves


def provable_gain(cases: int, trials: int) -> float:
    """Estimates the smallest gain that the gate can detect, on cases that pass half of the time."""
    return detectable_drop([Table(trials // 2, trials, trials - trials // 2, trials)] * cases)


def refuse_too_small(halves: CaseSplit, trials: int) -> None:
    """Refuses a split with too few cases. Extra trials do not help, since the text must work on many kinds of case."""
    needed = 1
    while provable_gain(needed, min(trials, USUAL_TRIALS)) > LEAST_PROVABLE_GAIN:
        needed += 1
    sizes = len(halves.search), len(halves.held_out)
    if min(sizes) >= needed:
        return
    found = f"there {'is' if sum(sizes) == 1 else 'are'} {sum(sizes)}"
    if sum(sizes) >= 2 * needed:
        found = f"twins stay with their originals, which makes halves of {sizes[0]} and {sizes[1]}"
    raise InputError(
        f"too few cases to detect a gain of even {points(LEAST_PROVABLE_GAIN)} at {plural(trials, 'trial')} each: "
        f"repair needs {2 * needed} cases, {needed} in each half, and {found}; add cases, as with `evalmatrix import`"
    )
