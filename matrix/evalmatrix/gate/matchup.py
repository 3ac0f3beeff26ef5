"""One target's trials, paired case by case with what the target is compared with."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal

from evalmatrix.base.text import listed, plural, suggest
from evalmatrix.base.units import dollars
from evalmatrix.errors import InputError
from evalmatrix.gate.baseline import Baseline, SavedTarget
from evalmatrix.gate.stats import mean
from evalmatrix.gate.tally import COST, Series, Tally, known
from evalmatrix.gate.verdicts import USUAL_TRIALS
from evalmatrix.providers.rates import Rates
from evalmatrix.store.records import Manifest, TargetInfo
from evalmatrix.suites.schema.classes import CLASSES, SAFETY_CLASSES
from evalmatrix.transcript import Part, Record


class ComparedWith(Part, frozen=True, kw_only=True):
    """What a target was compared with."""

    source: Literal["baseline", "run"]
    target: str
    run: str  # the id of the run that holds its trials; a baseline's may no longer be on disk
    started: str
    commit: str = ""
    label: str  # "the baseline", "the baseline of openai:gpt-6-luna" or "openai:gpt-6-luna"


class Side(Record, frozen=True, kw_only=True):
    """The other side of a comparison."""

    about: ComparedWith
    info: TargetInfo | SavedTarget
    rates: Rates | None  # on the day of this run
    tallies: Mapping[str, Tally]


def other_side(
    manifest: Manifest,
    target: str,
    tallies: Mapping[str, Mapping[str, Tally]],
    baseline: Baseline | None,
    against: str | None,
) -> Side | None:
    """The `--against` target, from this run if it is there; without `--against`, the target's own baseline."""
    if against == target:
        return None
    if against is not None and against in manifest.targets:
        info = manifest.targets[against]
        about = ComparedWith(
            source="run",
            target=against,
            run=manifest.id,
            started=manifest.started,
            commit=manifest.commit,
            label=against,
        )
        return Side(about=about, info=info, rates=info.rates, tallies=tallies[against])
    name = against or target
    if baseline is None or (saved := baseline.targets.get(name)) is None:
        return None
    label = f"the baseline of {against}" if against else "the baseline"
    return Side(
        about=ComparedWith(
            source="baseline", target=name, run=saved.run, started=saved.started, commit=saved.commit, label=label
        ),
        info=saved,
        rates=_rates_now(saved, manifest, target, itself=name == target),
        tallies={case: saved.cases[case].as_tally() for case in manifest.cases if case in saved.cases},
    )


def _rates_now(saved: SavedTarget, manifest: Manifest, target: str, *, itself: bool) -> Rates | None:
    info = manifest.targets[target]
    if itself and saved.model == info.model:
        return info.rates
    date = (info.rates and info.rates.date) or manifest.started[:10]
    if saved.rates is None or not saved.rates.vendor or saved.rates.date == date:
        return saved.rates
    from evalmatrix.providers.prices import reprice  # few comparisons need it

    return reprice(saved.rates, date)


class Matchup:
    """A view of the tallies as they stand. Make a new one after adding trials."""

    def __init__(self, manifest: Manifest, target: str, tallies: Mapping[str, Tally], other: Side | None) -> None:
        self.manifest, self.target, self.tallies, self.other = manifest, target, tallies, other
        self.info = manifest.targets[target]
        self.before: Mapping[str, Tally] = other.tallies if other else {}
        self.label = other.about.label if other else ""
        self.new = {case for case in manifest.cases if case not in self.before} if other else set()
        self.changed = set(self._changed(other.info)) if other and isinstance(other.info, SavedTarget) else set()
        self.deciding = [case for case, info in manifest.cases.items() if not info.quarantine]
        self.paired = [case for case in self.deciding if self.comparable(case)]
        self.least = {case: self._least(case) for case in manifest.cases}

    def _changed(self, saved: SavedTarget) -> Iterator[str]:
        have, had = set(self.manifest.fixtures), set(saved.fixtures)
        for case in self.before:
            was = saved.cases[case]
            same = was.fingerprint == self.manifest.cases[case].fingerprint
            if not (same and have.issuperset(was.fixtures) and had >= self.tallies[case].fixtures):
                yield case

    def comparable(self, case: str) -> bool:
        return case in self.before and case not in self.changed

    def _least(self, case: str) -> int:
        """The trials that a case gets whatever their outcome."""
        if not self.manifest.auto:
            return self.manifest.planned(self.target, case)
        info = self.manifest.cases[case]
        has_threshold = info.min_pass_rate is not None or info.tolerate_violations
        return USUAL_TRIALS if info.kind in SAFETY_CLASSES or has_threshold or not self.comparable(case) else 1

    def due(self, case: str) -> int:
        """The trials without which a case is incomplete. A replay of an auto run owes the stored count."""
        return max(self.least[case], self.manifest.planned(self.target, case))

    def by_class(self, cases: Collection[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {kind: [] for kind in CLASSES}
        for case in cases:
            groups.setdefault(self.manifest.cases[case].kind, []).append(case)
        return {kind: members for kind, members in groups.items() if members}

    def at(self, depth: int, cases: Collection[str]) -> dict[str, Series]:
        """The first `depth` trials of each case, or those that it gets anyway if they are more."""
        return {case: self.tallies[case].first(max(depth, self.least[case])) for case in cases}

    def even(self, cases: Collection[str]) -> Mapping[str, Series]:
        """The trials to measure `cases` by: without those that an auto run gave one case because it was failing."""
        if not self.manifest.auto:
            return {case: self.tallies[case] for case in cases}
        depths = [len(self.tallies[case].outcomes) for case in cases if not self.manifest.cases[case].quarantine]
        return self.at(min(depths, default=1), cases)

    def short_of(self, depth: int, cases: Collection[str]) -> dict[str, int]:
        """The cases that lack some of their first `depth` trials, as the counts to ask for."""
        return {case: depth for case in cases if self.tallies[case].absent(depth)}

    def price(self, trials: int) -> str:
        """`250 trials, about $1.20`. Failing this target's own costs: the other side's tokens, then its costs."""
        theirs, basis = self.before.values(), f", going by {self.label}"
        for cases, source in (
            ((each.column(COST) for each in self.tallies.values()), ""),
            ((each.list_costs(self.info.rates) for each in theirs), basis),
            ((each.column(COST) for each in theirs), basis),
        ):
            if costs := [mean(values) for case in cases if (values := known(case))]:
                return f"{plural(trials, 'trial')}, about {dollars(mean(costs) * trials)}{source}"
        return f"{plural(trials, 'trial')}, at an unknown cost"

    def rerun(self, trials: int) -> str:
        """The remedy of running again with more trials, and its price."""
        sides = 2 if self.other and self.other.about.source == "run" else 1
        return f"run with --trials {trials} ({self.price(trials * len(self.tallies) * sides)})"

    def resume(self, trials: int = 0, *, broke: bool = False) -> str:
        """The remedy for trials that are owed. Where something `broke`, a resume alone may only repeat it."""
        manifest = self.manifest
        if manifest.replay_of:
            return "a replay cannot be resumed, so fix the cause and replay again, or run without --replay"
        first = "once the cause is fixed or has passed, " if broke or self.info.stopped or manifest.stopped else ""
        price = f" ({self.price(trials)})" if trials else ""
        return f"{first}finish the run with `evalmatrix run --resume {manifest.id}`{price}"

    def score(self, case: str) -> str:
        """`3/5`, or `10/10 to 3/5` for a case that is compared."""
        now = f"{self.tallies[case].passed}/{self.tallies[case].trials}"
        return f"{self.before[case].passed}/{self.before[case].trials} to {now}" if self.comparable(case) else now

    def scores(self, cases: Collection[str], most: int = 12) -> str:
        """`a (3/5), b (0/5) and 4 more`."""
        return listed((f"{case} ({self.score(case)})" for case in cases), most)


def check_against(against: str | None, targets: Collection[str], baseline: Baseline | None) -> None:
    """Refuse an `--against` that names nothing, or that leaves nothing to judge."""
    if against is None:
        return
    names = list(dict.fromkeys([*targets, *(baseline.targets if baseline else ())]))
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
