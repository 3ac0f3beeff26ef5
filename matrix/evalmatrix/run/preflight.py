"""Checks cases against a target before anything is sent: what it would refuse, and what will be rewritten."""

from collections.abc import Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import JsonObject, fingerprint
from evalmatrix.base.text import plural
from evalmatrix.providers import tool_schemas
from evalmatrix.providers.config import SIMULATED_PROVIDERS
from evalmatrix.providers.target import Target
from evalmatrix.run import prompts
from evalmatrix.suites.case import Case
from evalmatrix.wire import FORMATS


class Preflight(NamedTuple):
    problems: list[str]  # what the target would refuse
    notes: list[str]  # what will not be sent as written


def _output_schemas(target: Target, cases: Sequence[Case]) -> dict[str, JsonObject]:
    """Returns the output schemas that the vendor must enforce, keyed by the first case that has each."""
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


def preflight(target: Target, cases: Sequence[Case], capped: bool = False) -> Preflight:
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
    return Preflight(problems, [*dict.fromkeys(notes), *prompts.notes(target, cases), *_recited_users(target, cases)])


def _recited_users(target: Target, cases: Sequence[Case]) -> list[str]:
    """Warns of a simulated user with a real model. The user's lines are fixed, so they may not fit the questions."""
    count = sum(case.user_target.partition(":")[0] in SIMULATED_PROVIDERS for case in cases)
    if target.simulated or not count:
        return []
    recited = f"the user's words in {plural(count, 'case')} are the reference's, whatever the model asks"
    return [f"{recited}, as user_target is simulated; name a real model there"]
