"""Builds a run's summary from the gate's verdicts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from evalmatrix.base.text import listed, plural
from evalmatrix.gate.baseline import Baseline
from evalmatrix.gate.judging import Gate
from evalmatrix.gate.measures import COST, SECONDS
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.tally import Tally
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary import ranking
from evalmatrix.summary.changes import Measurer
from evalmatrix.summary.edits import EditFinder
from evalmatrix.summary.histograms import histograms
from evalmatrix.summary.records import RunFacts, Summary, TargetSummary
from evalmatrix.summary.targets import target_summary

_VERBS = {"fail": ("fails", "fail"), "undecided": ("is undecided", "are undecided"), "pass": ("passes", "pass")}


def compare(
    run: StoredRun, *, policy: GatePolicy, baseline: Baseline | None, against: str | None, root: Path
) -> Summary:
    gate = Gate(run.manifest, run.rows(), policy=policy, baseline=baseline, against=against, root=root)
    return summarize(gate, EditFinder(run, baseline, Store(root)))


def summarize(gate: Gate, finder: EditFinder | None = None) -> Summary:
    """Builds the summary. Without `finder`, it lists no edits to prompts, tools or expectations."""
    matches = {name: judgement.comparison for name, judgement in gate.targets.items()}
    latencies = histograms(matches.values(), SECONDS)
    costs = histograms(matches.values(), COST)
    measurer = Measurer()
    targets = {}
    classes: tuple[str, ...] = ()
    for name, judgement in gate.targets.items():
        targets[name] = target_summary(judgement, measurer, finder, latencies.get(name), costs.get(name))
        classes = tuple(targets[name].classes)
    return Summary(
        verdict=gate.verdict,
        headline=_headline(gate),
        reasons=() if targets else ("the run has no target; run one with -t",),
        notes=tuple(_notes(gate, targets.values())),
        run=_facts(gate),
        against=gate.against,
        classes=classes,
        targets=targets,
        cheapest=ranking.best(targets, matches, ranking.LIST_COST),
        fastest=ranking.best(targets, matches, ranking.LATENCY),
        cost_frontier=ranking.frontier(targets, ranking.LIST_COST),
        latency_frontier=ranking.frontier(targets, ranking.LATENCY),
    )


def _facts(gate: Gate) -> RunFacts:
    manifest = gate.manifest
    return RunFacts(
        id=manifest.id,
        started=manifest.started,
        commit=manifest.commit,
        cases=len(manifest.cases),
        trials=manifest.trials,
        auto=manifest.auto,
        finished=manifest.finished,
        filtered=any(caveat.rule == "filtered" for caveat in gate.caveats),
        against=manifest.against,
        shard=f"{manifest.shard.index}/{manifest.shard.count}" if manifest.shard else "",
        replay_of=manifest.replay_of,
        rescore_of=manifest.rescore_of,
        redacted=manifest.redacted,
        overloaded=manifest.overloaded,
        versions=manifest.versions,
    )


def _headline(gate: Gate) -> str:
    parts = []
    for verdict, (of_one, of_many) in _VERBS.items():
        names = [name for name, judgement in gate.targets.items() if judgement.verdict == verdict]
        if len(names) == 1:
            parts.append(f"{names[0]} {of_one}")
        elif len(names) > 3:
            parts.append(f"{len(names):,} targets {of_many}")
        elif names:
            parts.append(f"{listed(names)} {of_many}")
    headline = "; ".join(parts) or "No target was judged"
    if gate.against:
        headline += f" against {gate.against}"
    for caveat in gate.caveats:
        headline += f" ({caveat.text})"
    tallies = _tallies(gate)
    if reused := sum(tally.reused for tally in tallies):
        headline += f" ({reused:,} of {plural(sum(tally.calls for tally in tallies), 'model call')} reused)"
    return f"{headline}."


def _tallies(gate: Gate) -> list[Tally]:
    return [tally for judgement in gate.targets.values() for tally in judgement.comparison.tallies.values()]


def _notes(gate: Gate, targets: Iterable[TargetSummary]) -> Iterator[str]:
    manifest = gate.manifest
    simulated = [name for name, info in manifest.targets.items() if info.simulated]
    if simulated:
        names = listed(simulated, 6)
        if len(simulated) > 1 and len(simulated) == len(manifest.targets):
            names = "every target"
        yield f"Simulated: {names}. This tests suites and pipelines, and tells nothing about real models."
    if gate.uncompared and not manifest.shard:
        yield (
            "Nothing was compared, since there is no baseline: each case had to pass every trial, unless a "
            "`min_pass_rate` covers it. To compare later runs, accept one with `evalmatrix baseline save`."
        )
    if manifest.replay_of:
        yield f"A replay of run {manifest.replay_of}: cost and latency are that run's, and are not compared."
    if any(tally.reused for tally in _tallies(gate)):
        yield "Trials with a reused reply are not compared on time, and only a fresh run shows a vendor's drift."
    if manifest.rescore_of:
        yield f"The trials of run {manifest.rescore_of}, judged by today's expectations."
    for name, cases in manifest.rerun.items():
        count = plural(sum(map(len, cases.values())), "trial")
        yield f"{name}: a resume ran {count} again after an error that was not the model's, in {listed(cases)}."
    if manifest.overloaded:
        yield "The runner was overloaded, so latencies may be too high, and cannot fail the gate."
    if manifest.auto and any(map(_has_extra_trials, targets)):
        yield (
            "With --trials auto, uncertain cases got more trials until they looked fine, which inflates their own "
            "rates. Rates of classes and targets leave those trials out."
        )


def _has_extra_trials(target: TargetSummary) -> bool:
    return any("extra_trials" in case.flags for case in target.cases.values())
