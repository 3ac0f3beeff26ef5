"""The plan of a run: its cases and targets, checked before anything is spent, and the manifest that describes it."""

import platform
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import listed
from evalmatrix.checks.untested import rests_on_replies
from evalmatrix.errors import InputError
from evalmatrix.gate.rounds import USUAL_TRIALS
from evalmatrix.providers import prices
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.credentials import secret_values
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.providers.target import Target
from evalmatrix.run import prompts
from evalmatrix.run.agents.plan_checks import fixed_targets, unsent_prompts
from evalmatrix.run.definitions import features_of
from evalmatrix.run.judge import default_judge
from evalmatrix.run.options import RunOptions
from evalmatrix.run.preflight import preflight
from evalmatrix.run.selection import select, shard_of
from evalmatrix.run.stamps import Stamps
from evalmatrix.store.records import RUN_FORMAT, SIMULATED_JUDGE, CaseInfo, Manifest, Selection, Shard, TargetInfo
from evalmatrix.store.runs import new_run_id
from evalmatrix.suites.agent import env_fingerprints
from evalmatrix.suites.case import Case
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.load.loading import from_root

_PACKAGES = ("evalmatrix", "openai", "anthropic", "google-genai", "genai-prices")


@dataclass(frozen=True, slots=True)
class Plan:
    cases: dict[str, Case]
    targets: dict[str, Target]
    judges: dict[str, Target]  # without the simulated judge
    stamps: Stamps
    manifest: Manifest
    users: dict[str, Target]  # the targets that play a user
    fixed: dict[str, Target]  # the targets that an agent's `models` names

    @property
    def called(self) -> list[Target]:
        """The targets, the judges, those that play a user, and agents' fixed targets."""
        return [*self.targets.values(), *self.judges.values(), *self.users.values(), *self.fixed.values()]

    def judge_for(self, target: str, named: str | None = None) -> str:
        """The judge of this target's trials, given the one that a suite names, if any."""
        return named or self.manifest.targets[target].judge

    def scrubber(self) -> Scrubber:
        """Returns a scrubber that removes this run's API keys from whatever users' code returns."""
        return Scrubber(chain.from_iterable(map(secret_values, self.called)))


class RepairTargets(NamedTuple):
    """What `repair` gives each of its runs in place of the provider files."""

    targets: Mapping[str, Target]
    against: str  # chooses the judge, even in a run that does not have this target


def judge_names(cases: Sequence[Case], defaults: Iterable[str] = ()) -> list[str]:
    """The targets that these cases need as judges. `defaults` judge the cases that name none."""
    names: list[str] = []
    for case in cases:
        names += case.judges()
    if "" in names:
        names += defaults
    return [name for name in dict.fromkeys(names) if name not in ("", SIMULATED_JUDGE)]


def _judges(cases: Sequence[Case], defaults: Mapping[str, str], root: Path) -> dict[str, Target]:
    judges = {}
    for name in judge_names(cases, defaults.values()):
        try:
            judges[name] = resolve_targets([name], root)[0]
        except InputError as error:
            raise InputError(f"the judge {name} cannot be used: {error}; `judge_target` names another") from None
    return judges


def user_targets(cases: Sequence[Case], root: Path) -> dict[str, Target]:
    """Resolves the targets that play users. Raises `InputError` at the case that names an unknown one."""
    users: dict[str, Target] = {}
    for case in cases:
        if not case.goal or case.user_target in users:
            continue
        try:
            users[case.user_target] = resolve_targets([case.user_target], root)[0]
        except InputError as error:
            raise InputError(f"{case.where(('user_goal',))}: its user_target cannot be used: {error}") from None
    return users


def _git_commit(root: Path) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.run(
            ["git", "rev-parse", "--verify", "HEAD"], cwd=root, capture_output=True, text=True, timeout=5
        )
        return found.stdout.strip()
    return ""


def _versions() -> dict[str, str]:
    from importlib.metadata import version

    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def case_info(case: Case) -> CaseInfo:
    schema = case.settings.output_schema
    writing_tools = [name for name, tool in case.offer.tools.items() if tool.writes]
    tools = case.offer.fingerprint
    if case.agent_sends_setup:
        tools = fingerprint()  # the agent's own tools are compared as the gateway sees them
    return CaseInfo(
        kind=case.kind,
        suite=case.suite.name,
        fingerprint=case.fingerprint,
        input=fingerprint(case.input_fingerprint, writing_tools),
        prompt=case.prompt_fingerprint,
        tools=tools,
        prompts=case.variant_fingerprints,
        output_schema=fingerprint(schema, case.settings.strict_output) if schema else "",
        goal=fingerprint(case.goal, case.most_user_turns) if case.goal else "",
        user_target=case.user_target,
        judges=tuple(case.judges()),
        marker=case.attack.marker if case.attack else "",
        min_pass_rate=case.min_pass_rate,
        tolerate_violations=case.tolerate_violations,
        quarantine=case.quarantine,
        agent=case.agent.identity if case.agent else "",
        rests_on_replies=rests_on_replies(case),
        tags=case.tags,
        features=features_of(case),
    )


def suite_thresholds(cases: Sequence[Case]) -> dict[str, float]:
    return {case.suite.name: case.suite.min_pass_rate for case in cases if case.suite.min_pass_rate is not None}


def _fixture_fingerprints(cases: Sequence[Case]) -> tuple[str, ...]:
    sets: list[FixtureSet] = []
    for suite in dict.fromkeys(case.suite for case in cases):
        sets += [tool.fixtures for tool in suite.tools.values()]
    for case in cases:
        sets += case.fixtures.values()
    fingerprints: set[str] = set()
    for each in sets:
        fingerprints.update(fixture.fingerprint for fixture in each.fixtures)
    return tuple(sorted(fingerprints))


def _target_info(target: Target, cases: Sequence[Case], options: RunOptions, judge: str, in_repair: bool) -> TargetInfo:
    return TargetInfo(
        protocol=target.protocol,
        model=target.model,
        params=target.params,
        prompt="" if target.system is None else fingerprint(target.system),
        variant=target.variant,
        appended=fingerprint(target.appended) if target.appended else "",
        env=env_fingerprints(target.env),
        simulated=target.simulated,
        judge=judge,
        in_repair=in_repair,
        rates=prices.rates(target),
        notes=tuple(preflight(target, cases, options.get("max_cost") is not None).notes),
    )


def _refuse_wrong_prompts(plan: Plan, every: Sequence[Case]) -> None:
    problems: list[str] = []
    for target in plan.targets.values():
        problems += prompts.problems(target, list(plan.cases.values()), every)
    if problems:
        raise InputError(*problems)


def make_plan(
    every: Sequence[Case], selection: Selection, options: RunOptions, root: Path, repair: RepairTargets | None = None
) -> Plan:
    """Builds and validates the plan. `options` must name the targets."""
    cases = select(every, selection)
    if repair:
        targets = {name: repair.targets[name] for name in options["targets"]}
    else:
        targets = {target.name: target for target in resolve_targets(options["targets"], root)}
    against = repair.against if repair else options.get("against")
    default_judges = {name: default_judge(name, against) for name in targets}
    judges = _judges(cases, default_judges, root)
    users = user_targets(cases, root)
    fixed = fixed_targets(cases, root)
    stamps = Stamps(targets.values(), [*judges.values(), *users.values(), *fixed.values()], default_judges)
    by_id = {case.id: case for case in cases}
    skipped = tuple(case.id for case in every if case.id not in by_id)
    infos = {name: _target_info(targets[name], cases, options, default_judges[name], bool(repair)) for name in targets}
    manifest = _manifest(cases, infos, replace(selection, skipped=skipped), options, root)
    plan = Plan(by_id, targets, judges, stamps, manifest, users, fixed)
    if not options.get("replay"):
        _refuse_wrong_prompts(plan, every)
    shard = options.get("shard")
    if shard:
        index, count = shard
        return _shard(plan, index, count, root)
    return plan


def _first_trials(asked: int | Literal["auto"] | None) -> int:
    """Returns the number of trials that every case starts with."""
    if asked == "auto":
        return 1
    return asked or USUAL_TRIALS


def _manifest(
    cases: Sequence[Case], targets: dict[str, TargetInfo], selection: Selection, options: RunOptions, root: Path
) -> Manifest:
    run_id, started = new_run_id()
    trials = options.get("trials")
    baseline = options.get("baseline")
    return Manifest(
        format=RUN_FORMAT,
        id=run_id,
        started=started,
        targets=targets,
        cases={case.id: case_info(case) for case in cases},
        selection=selection,
        trials=_first_trials(trials),
        auto=trials == "auto",
        extends=trials is None,
        against=options.get("against"),
        baseline=from_root(Path(baseline), root) if baseline else "",
        fixtures=_fixture_fingerprints(cases),
        suite_min_pass_rate=suite_thresholds(cases),
        commit=_git_commit(root),
        versions=_versions(),
    )


def plan_fingerprint(plan: Plan) -> str:
    """Fingerprints the whole plan, which all shards of one run share."""
    whole = plan.manifest
    stamps = [plan.stamps.of_trial(name, plan.cases[case], ()) for name, case in whole.cells()]
    contents = [list(whole.cases.items()), list(whole.targets), whole.fixtures, whole.suite_min_pass_rate]
    return fingerprint(stamps, contents, whole.trials, whole.against)


def _shard(plan: Plan, index: int, count: int, root: Path) -> Plan:
    """Returns one shard of the plan. A shard gets no extra trials: only the merged run shows where they are needed."""
    whole = plan.manifest
    if whole.auto:
        raise InputError("--shard needs a fixed number of trials; add --trials 5")
    cases = shard_of(list(plan.cases.values()), index, count)
    by_id = {case.id: case for case in cases}
    left_out = [case for case in plan.cases if case not in by_id]
    manifest = replace(
        whole,
        cases={case: whole.cases[case] for case in by_id},
        selection=replace(whole.selection, skipped=(*whole.selection.skipped, *left_out)),
        extends=False,
        shard=Shard(index, count, plan_fingerprint(plan)),
    )
    defaults = [info.judge for info in whole.targets.values()]
    judges = {name: plan.judges[name] for name in judge_names(cases, defaults)}
    users = user_targets(cases, root)
    fixed = fixed_targets(cases, root)
    return Plan(by_id, plan.targets, judges, plan.stamps, manifest, users, fixed)


def obstacles(plan: Plan, capped: bool) -> Iterator[str]:
    """Yields the reasons why the plan cannot be run against models."""
    cases = list(plan.cases.values())
    for target in plan.targets.values():
        yield from preflight(target, cases, capped).problems
        yield from unsent_prompts(target, cases)
    yield from _beyond_simulation(plan)


def _beyond_simulation(plan: Plan) -> Iterator[str]:
    """Yields a problem wherever a simulated model would need more than a case's reference."""
    bare = [case for case in plan.cases.values() if not case.reference]
    simulated = [name for name, target in plan.targets.items() if target.simulated]
    if simulated and bare:
        yield (
            f"{bare[0].where(())}: {simulated[0]} can only play a case's `reference`, and there is none in "
            f"{listed(case.id for case in bare)}; add one, or choose a real model with -t"
        )
    for case in bare:
        if case.goal and plan.users[case.user_target].simulated:
            yield (
                f"{case.where(('user_goal',))}: {case.user_target} can only play the user from a `reference`; "
                "add one, or set user_target to a real model"
            )
    for name, judge in plan.judges.items():
        if judge.simulated and len(simulated) < len(plan.targets):
            yield f"{name} cannot judge a real model, since it only plays references; change or remove judge_target"
