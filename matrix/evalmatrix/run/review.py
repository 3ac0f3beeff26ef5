"""What would stop cases from running on a target, found before anything is sent."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from evalmatrix.base.jsonvalue import JsonObject, fingerprint
from evalmatrix.base.text import listed, plural
from evalmatrix.providers import tool_schemas
from evalmatrix.providers.config import SIMULATED_PROVIDERS
from evalmatrix.providers.target import Target
from evalmatrix.run import prompts
from evalmatrix.run.agents.planning import unsent_prompts
from evalmatrix.suites.case import Case
from evalmatrix.wire import FORMATS

if TYPE_CHECKING:
    from evalmatrix.run.plan import Plan


class Review(NamedTuple):
    problems: list[str]  # what the target would refuse
    notes: list[str]  # what will not be sent as written


def _output_schemas(target: Target, cases: Sequence[Case]) -> dict[str, JsonObject]:
    """Each that the vendor is to enforce, by the name and place of the first case that has it."""
    may_be_loose = FORMATS[target.protocol].QUIRKS.loose_schemas
    seen = set()
    schemas = {}
    for case in cases:
        if may_be_loose and not case.settings.strict_output:
            continue
        schema = case.settings.output_schema
        if schema and fingerprint(schema) not in seen:
            seen.add(fingerprint(schema))
            schemas[f"{case.id} ({case.where(('output_schema',))})"] = schema
    return schemas


def review(target: Target, cases: Sequence[Case], capped: bool = False) -> Review:
    sent = [case for case in cases if not case.agent]  # an agent writes its own requests
    offers = {case.offer.fingerprint: case.offer for case in sent}
    reviews = [tool_schemas.review(target, offer.specs, capped=capped) for offer in offers.values()]
    schemas = _output_schemas(target, sent)
    if schemas:
        reviews.append(tool_schemas.review(target, (), capped=capped, output_schemas=schemas))
    problems, notes = [], []
    for refused, noted in reviews:
        problems += refused
        notes += noted
    return Review(problems, [*dict.fromkeys(notes), *prompts.notes(target, cases), *_recited_users(target, cases)])


def _recited_users(target: Target, cases: Sequence[Case]) -> list[str]:
    """A real model that asks in another order than the reference gets answers that do not fit."""
    count = sum(case.user_target.partition(":")[0] in SIMULATED_PROVIDERS for case in cases)
    if target.simulated or not count:
        return []
    recited = f"the user's words in {plural(count, 'case')} are the reference's, whatever the model asks"
    return [f"{recited}, as user_target is simulated; name a real model there"]


def obstacles(plan: "Plan", capped: bool) -> Iterator[str]:
    """Why the plan cannot be run against models."""
    cases = list(plan.cases.values())
    for target in plan.targets.values():
        yield from review(target, cases, capped).problems
        yield from unsent_prompts(target, cases)
    yield from _beyond_simulation(plan)


def _beyond_simulation(plan: "Plan") -> Iterator[str]:
    """A simulated model can only play a case's reference."""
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
