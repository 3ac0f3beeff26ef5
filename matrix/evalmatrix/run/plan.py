"""The plan of a run: its cases and targets, checked before anything is spent, and the manifest that describes it."""

import platform
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject, fingerprint
from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.providers import prices, tool_schemas
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.credentials import secret_values
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.providers.target import Target
from evalmatrix.run import prompts
from evalmatrix.run.agents.planning import fixed_targets, unsent_prompts
from evalmatrix.run.options import RunOptions
from evalmatrix.run.selection import select, shard_of
from evalmatrix.run.stamps import Stamps
from evalmatrix.store.records import RUN_FORMAT, CaseInfo, Manifest, Selection, Shard, TargetInfo
from evalmatrix.store.runs import new_run_id
from evalmatrix.suites.case import Case

_PACKAGES = ("evalmatrix", "openai", "anthropic", "google-genai", "genai-prices")


@dataclass(frozen=True, slots=True)
class Plan:
    cases: dict[str, Case]
    targets: dict[str, Target]
    judges: dict[str, Target]
    stamps: Stamps
    manifest: Manifest
    users: dict[str, Target] = field(default_factory=dict)  # those that play a user
    fixed: dict[str, Target] = field(default_factory=dict)  # those that an agent's `models` names

    @property
    def called(self) -> list[Target]:
        """The targets, the judges, those that play a user, and agents' fixed targets."""
        return [*self.targets.values(), *self.judges.values(), *self.users.values(), *self.fixed.values()]

    def scrubber(self) -> Scrubber:
        """Takes every key of this run out of what users' code gives us."""
        return Scrubber(secret for target in self.called for secret in secret_values(target))


def judge_names(cases: Sequence[Case]) -> list[str]:
    return list(dict.fromkeys(case.judge_of(rubric) for case in cases for rubric in case.rubrics()))


def user_targets(cases: Sequence[Case], root: Path) -> dict[str, Target]:
    """Raises `InputError`, with the place of a case that names what is no target."""
    users: dict[str, Target] = {}
    for case in cases:
        if not case.goal or case.user_target in users:
            continue
        try:
            [users[case.user_target]] = resolve_targets([case.user_target], root)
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
    return CaseInfo(
        kind=case.kind,
        suite=case.suite.name,
        fingerprint=case.fingerprint,
        input=fingerprint(case.input_fingerprint, [name for name, tool in case.offer.tools.items() if tool.writes]),
        prompt=case.prompt_fingerprint,
        tools=case.offer.fingerprint,
        prompts=case.variant_fingerprints,
        output_schema=fingerprint(case.settings.output_schema) if case.settings.output_schema else "",
        goal=fingerprint(case.goal, case.most_user_turns) if case.goal else "",
        user_target=case.user_target,
        min_pass_rate=case.min_pass_rate,
        tolerate_violations=case.tolerate_violations,
        quarantine=case.quarantine,
        tags=case.tags,
    )


def suite_thresholds(cases: Sequence[Case]) -> dict[str, float]:
    return {case.suite.name: case.suite.min_pass_rate for case in cases if case.suite.min_pass_rate is not None}


def _fixture_fingerprints(cases: Sequence[Case]) -> tuple[str, ...]:
    sets = [tool.fixtures for suite in dict.fromkeys(case.suite for case in cases) for tool in suite.tools.values()]
    sets += [own for case in cases for own in case.fixtures.values()]
    return tuple(sorted({fixture.fingerprint for each in sets for fixture in each.fixtures}))


def _output_schemas(cases: Sequence[Case]) -> dict[str, JsonObject]:
    """Each that is sent, by the name and place of the first case that has it."""
    first_cases: dict[str, Case] = {}
    for case in cases:
        if case.settings.output_schema and not case.agent:
            first_cases.setdefault(fingerprint(case.settings.output_schema), case)
    schemas = {}
    for case in first_cases.values():
        schemas[f"{case.id} ({case.where(('output_schema',))})"] = case.settings.output_schema or {}
    return schemas


def review(target: Target, cases: Sequence[Case], capped: bool = False) -> tuple[list[str], list[str]]:
    """What stops these cases from running on `target`, and what will not be sent as written."""
    problems, notes = [], []
    for offer in {case.offer.fingerprint: case.offer for case in cases if not case.agent}.values():
        refused, noted = tool_schemas.review(target, offer.specs, capped=capped)
        problems += refused
        notes += noted
    schemas = _output_schemas(cases)
    if schemas:
        refused, noted = tool_schemas.review(target, (), capped=capped, output_schemas=schemas)
        problems += refused
        notes += noted
    return problems, list(dict.fromkeys(notes)) + prompts.notes(target, cases)


def obstacles(plan: Plan, capped: bool) -> Iterator[str]:
    """Why the plan cannot be run against models."""
    cases = list(plan.cases.values())
    for target in plan.targets.values():
        yield from review(target, cases, capped)[0]
    simulated = [name for name, target in plan.targets.items() if target.simulated]
    if simulated and (bare := [case for case in cases if not case.reference]):
        yield (
            f"{bare[0].where(())}: {simulated[0]} can only play a case's `reference`, and there is none in "
            f"{listed(case.id for case in bare)}; add one, or choose a real model with -t"
        )
    for case in cases:
        if case.goal and plan.users[case.user_target].simulated and not case.reference:
            yield (
                f"{case.where(('user_goal',))}: {case.user_target} can only play the user from a `reference`; "
                "add one, or set user_target to a real model"
            )
    for name in (name for name, judge in plan.judges.items() if judge.simulated):
        yield f"{name} cannot be a judge, since it only plays references; set judge_target to a real model"
    for target in plan.targets.values():
        yield from unsent_prompts(target, cases)


def make_plan(every: Sequence[Case], selection: Selection, options: RunOptions, root: Path) -> Plan:
    """`options` must name the targets and the trials."""
    cases = chosen = select(every, selection)
    trials, shard, capped = options["trials"], None, options.get("max_cost") is not None
    resolved = {target.name: target for target in resolve_targets([*options["targets"], *judge_names(cases)], root)}
    targets = {name: resolved[name] for name in options["targets"]}
    if not options.get("replay"):
        wrong_prompts = [each for target in targets.values() for each in prompts.problems(target, chosen, every)]
        if wrong_prompts:
            raise InputError(*wrong_prompts)
    users = user_targets(chosen, root)
    stamps = Stamps(targets.values(), [*users.values(), *fixed_targets(chosen, root).values()])
    fixtures = _fixture_fingerprints(chosen)
    if part := options.get("shard"):
        if trials == "auto":
            raise InputError("--shard needs a fixed number of trials; add --trials 5")
        cases = shard_of(chosen, *part)
        work = [stamps.of_trial(name, case, ()) for case in chosen for name in targets]
        infos = [(case.id, case_info(case)) for case in chosen]
        shard = Shard(
            *part,
            fingerprint(work, infos, list(targets), fixtures, suite_thresholds(chosen), trials, options.get("against")),
        )
    by_id = {case.id: case for case in cases}
    run_id, started = new_run_id()
    manifest = Manifest(
        format=RUN_FORMAT,
        id=run_id,
        started=started,
        targets={
            name: TargetInfo(
                protocol=target.protocol,
                model=target.model,
                params=target.params,
                prompt="" if target.system is None else fingerprint(target.system),
                variant=target.variant,
                simulated=target.simulated,
                rates=prices.rates(target),
                notes=tuple(review(target, chosen, capped)[1]),
            )
            for name, target in targets.items()
        },
        cases={case.id: case_info(case) for case in cases},
        selection=replace(selection, skipped=tuple(case.id for case in every if case.id not in by_id)),
        trials=trials if isinstance(trials, int) else 1,
        auto=trials == "auto",
        against=options.get("against"),
        fixtures=fixtures,
        suite_min_pass_rate=suite_thresholds(chosen),
        shard=shard,
        commit=_git_commit(root),
        versions=_versions(),
    )
    return Plan(
        by_id,
        targets,
        {name: resolved[name] for name in judge_names(cases)},
        stamps,
        manifest,
        user_targets(cases, root),
        fixed_targets(cases, root),
    )
