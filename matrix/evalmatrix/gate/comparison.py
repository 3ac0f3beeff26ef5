"""Pairs a target's trials, case by case, with those of its reference side.

The reference side is what the target is compared with: its baseline, or the `--against` target.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from evalmatrix.base.text import listed, suggest
from evalmatrix.errors import InputError
from evalmatrix.gate.baseline import Baseline, SavedTarget
from evalmatrix.gate.rounds import USUAL_TRIALS
from evalmatrix.gate.tally import Series, Tally
from evalmatrix.providers.rates import Rates
from evalmatrix.store.records import Manifest, TargetInfo
from evalmatrix.suites.schema.classes import CLASSES, SAFETY_CLASSES
from evalmatrix.transcript import Part, Record


class ComparedWith(Part, frozen=True, kw_only=True):
    """Names the reference side of a comparison, for reports."""

    source: Literal["baseline", "run"]
    target: str
    run: str  # the id of the run that holds its trials; a baseline's may no longer be on disk
    started: str
    commit: str = ""
    label: str  # "the baseline", "the baseline of openai:gpt-6-luna" or "openai:gpt-6-luna"


class ReferenceSide(Record, frozen=True, kw_only=True):
    """The baseline or the `--against` target, with its trials."""

    about: ComparedWith
    info: TargetInfo | SavedTarget
    rates: Rates | None  # list prices on the day of this run
    tallies: Mapping[str, Tally]
    accepted: Mapping[str, Tally] = {}  # a baseline's last accepted results, for the cases whose saved result differs


def reference_side(
    manifest: Manifest,
    target: str,
    tallies: Mapping[str, Mapping[str, Tally]],
    baseline: Baseline | None,
    against: str | None,
) -> ReferenceSide | None:
    """Returns the `--against` target, from this run or else the baseline; by default, the target's own baseline.

    Returns None if the baseline lacks it, or if `target` is itself the `--against` target.
    """
    if against == target:
        return None
    if against is not None and against in manifest.targets:
        return _side_in_run(manifest, against, tallies[against])
    name = against or target
    if baseline is None or name not in baseline.targets:
        return None
    return _side_in_baseline(manifest, target, name, baseline.targets[name])


def _side_in_run(manifest: Manifest, name: str, tallies: Mapping[str, Tally]) -> ReferenceSide:
    about = ComparedWith(
        source="run", target=name, run=manifest.id, started=manifest.started, commit=manifest.commit, label=name
    )
    info = manifest.targets[name]
    return ReferenceSide(about=about, info=info, rates=info.rates, tallies=tallies)


def _side_in_baseline(manifest: Manifest, target: str, name: str, saved: SavedTarget) -> ReferenceSide:
    label = "the baseline" if name == target else f"the baseline of {name}"
    about = ComparedWith(
        source="baseline", target=name, run=saved.run, started=saved.started, commit=saved.commit, label=label
    )
    tallies, accepted = {}, {}
    for case in manifest.cases:
        if case not in saved.cases:
            continue
        tallies[case] = saved.cases[case].as_tally()
        level = saved.cases[case].accepted
        if level:
            accepted[case] = level.as_tally()
    rates = _rates_now(saved, manifest, target, itself=name == target)
    return ReferenceSide(about=about, info=saved, rates=rates, tallies=tallies, accepted=accepted)


def _rates_now(saved: SavedTarget, manifest: Manifest, target: str, *, itself: bool) -> Rates | None:
    info = manifest.targets[target]
    if itself and saved.model == info.model:
        return info.rates
    date = manifest.started[:10]
    if info.rates and info.rates.date:
        date = info.rates.date
    if saved.rates is None or not saved.rates.vendor or saved.rates.date == date:
        return saved.rates
    from evalmatrix.providers.prices import reprice  # few comparisons need it

    return reprice(saved.rates, date)


class Comparison:
    """One target's tallies beside those of its reference side. It is a snapshot: make a new one after adding trials."""

    def __init__(
        self, manifest: Manifest, target: str, tallies: Mapping[str, Tally], reference: ReferenceSide | None
    ) -> None:
        self.manifest = manifest
        self.target = target
        self.info = manifest.targets[target]
        self.tallies = tallies
        self.reference = reference
        self.whole_run: Sequence[Comparison] = ()  # the comparisons of all targets, if the caller has them
        self.before: Mapping[str, Tally] = {}
        self.label = ""
        self.reference_target = reference.about.target if reference else ""
        self.both_ran = False  # the reference side is a target of this run, not a baseline
        self.new: set[str] = set()
        self.changed: set[str] = set()
        # the number of comparisons in the run, among which each significance level is divided
        self.family_size = len(manifest.targets)
        if reference:
            self._pair_with(reference)
        self.deciding = [case for case, info in manifest.cases.items() if not info.quarantine]
        self.paired = list(filter(self.comparable, self.deciding))  # the cases whose pass rates are compared
        # the cases whose cost and latency are compared, even if edited
        self.measured = [case for case in self.deciding if case in self.before]
        self.least = {case: self._least(case) for case in manifest.cases}

    def _pair_with(self, reference: ReferenceSide) -> None:
        self.before = reference.tallies
        self.label = reference.about.label
        self.new = self.manifest.cases.keys() - self.before.keys()
        if isinstance(reference.info, SavedTarget):
            self.changed = self._changed(reference.info)
        else:
            self.both_ran = True
            self.family_size -= 1
        if reference.accepted:
            self.family_size *= 2

    def _changed(self, saved: SavedTarget) -> set[str]:
        fixtures_now, fixtures_then = set(self.manifest.fixtures), set(saved.fixtures)
        changed = set()
        for case in self.before:
            was = saved.cases[case]
            edited = was.fingerprint != self.manifest.cases[case].fingerprint
            lost_a_fixture = not fixtures_now.issuperset(was.fixtures)
            used_a_new_one = not fixtures_then.issuperset(self.tallies[case].fixtures)
            if edited or lost_a_fixture or used_a_new_one:
                changed.add(case)
        return changed

    def with_accepted_result(self) -> "Comparison":
        """Returns the same trials, compared with the baseline's last accepted result instead of its latest one."""
        assert self.reference
        about = replace(self.reference.about, label=f"the last accepted result of {self.label}")
        side = replace(self.reference, about=about, tallies={**self.before, **self.reference.accepted})
        return Comparison(self.manifest, self.target, self.tallies, side)

    def comparable(self, case: str) -> bool:
        return case in self.before and case not in self.changed

    def _least(self, case: str) -> int:
        """Returns the number of trials that a case gets whatever their outcome."""
        if not self.manifest.auto:
            return min(self.manifest.trials, self.manifest.planned(self.target, case))
        info = self.manifest.cases[case]
        has_threshold = info.min_pass_rate is not None or info.tolerate_violations
        if info.kind in SAFETY_CLASSES or has_threshold or not self.comparable(case):
            return USUAL_TRIALS
        return 1

    def due(self, case: str) -> int:
        """Returns the number of trials that a case needs to be complete.

        That is the largest of its minimum, its planned count and its highest trial number so far.
        """
        return max(self.least[case], self.manifest.planned(self.target, case), self.tallies[case].depth)

    def is_complete(self, cases: Collection[str]) -> bool:
        """Whether every case has all the trials that it is due."""
        return not any(self.tallies[case].absent(self.due(case)) for case in cases)

    def imperfect(self, cases: Collection[str]) -> list[str]:
        """Returns the cases that have a trial that did not pass."""
        return [case for case in cases if self.tallies[case].passed < self.tallies[case].trials]

    def judged_on_both_sides(self, cases: Collection[str]) -> list[str]:
        return [case for case in cases if self.tallies[case].judged and self.before[case].judged]

    def by_class(self, cases: Collection[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {kind: [] for kind in CLASSES}
        for case in cases:
            groups.setdefault(self.manifest.cases[case].kind, []).append(case)
        return {kind: members for kind, members in groups.items() if members}

    def all_trials(self, cases: Collection[str]) -> dict[str, Series]:
        return {case: self.tallies[case] for case in cases}

    def at(self, depth: int, cases: Collection[str]) -> dict[str, Series]:
        """Returns the first `depth` trials of each case, or the case's minimum number of trials if that is larger."""
        return {case: self.tallies[case].first(max(depth, self.least[case])) for case in cases}

    def even_depth(self, cases: Collection[str]) -> int:
        """Returns the trial count that all `cases` have reached, ignoring quarantined ones.

        If some are compared with the reference side, only those count, since only they get extra trials.
        """
        deciding = [case for case in cases if not self.manifest.cases[case].quarantine]
        setting = list(filter(self.comparable, deciding)) or deciding
        return min((self.tallies[case].depth for case in setting), default=1)

    def even(self, cases: Collection[str]) -> Mapping[str, Series]:
        """Returns the trials on which to test `cases` together, without the extra trials of failing cases."""
        return self.at(self.even_depth(cases), cases)

    def rated(self, cases: Collection[str]) -> Mapping[str, Series]:
        """Returns the trials from which to report a pass rate for `cases`.

        An auto run stops as soon as the results look good, so only its first round gives an unbiased rate.
        """
        if self.manifest.auto:
            return self.at(1, cases)
        if self.manifest.extends:
            return self.even(cases)
        planned = [self.manifest.planned(self.target, case) for case in cases]
        return self.at(min(planned, default=1), cases)

    def short_of(self, depth: int, cases: Collection[str]) -> dict[str, int]:
        """Maps each case that lacks any of its first `depth` trials to `depth`, for `Finding.wants`."""
        return {case: depth for case in cases if self.tallies[case].absent(depth)}

    def score(self, case: str) -> str:
        """`3/5`, or `10/10 to 3/5` for a case that is compared."""
        now = f"{self.tallies[case].passed}/{self.tallies[case].trials}"
        if not self.comparable(case):
            return now
        return f"{self.before[case].passed}/{self.before[case].trials} to {now}"

    def scores(self, cases: Collection[str], most: int = 12) -> str:
        """`a (3/5), b (0/5) and 4 more`."""
        return listed((f"{case} ({self.score(case)})" for case in cases), most)

    def each(self, cases: Collection[str], reason: str) -> dict[str, str]:
        """Maps each case to `reason` followed by the case's score, for `Finding.cases`."""
        return {case: f"{reason}: {self.score(case)}" for case in cases}


def check_against(against: str | None, targets: Collection[str], baseline: Baseline | None) -> None:
    """Refuse an `--against` that names nothing, or that leaves nothing to judge."""
    if against is None:
        return
    names = dict.fromkeys(targets)
    if baseline:
        names |= dict.fromkeys(baseline.targets)
    if against not in names:
        raise InputError(
            f'--against "{against}" is in neither this run nor the baseline; '
            f"run it too with `-t {against}`, or {suggest(against, names)}"
        )
    if set(targets) <= {against}:
        raise InputError(
            f'--against "{against}" is the only target, so nothing would be judged; '
            "add the candidate with -t, or drop --against to compare it with its own baseline"
        )
