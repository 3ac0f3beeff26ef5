"""The expectations that a case inherits through `same_as` or `extends`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from evalmatrix.base.text import suggest
from evalmatrix.suites.case import Tool
from evalmatrix.suites.schema.cases import CaseFile, Turn
from evalmatrix.suites.schema.conversations import UserReply
from evalmatrix.suites.schema.expectations import Expect, Use

MAX_DEPTH = 16
T = TypeVar("T", Turn, UserReply)


def with_same_as(case: CaseFile, cases: Mapping[str, CaseFile], trail: tuple[str, ...] = ()) -> CaseFile:
    """The case with its original's expectations and reference, and all that those need. Raises `ValueError`."""
    if case.same_as is None:
        return case
    if case.same_as not in cases:
        raise ValueError(f'no valid case "{case.same_as}" is in this suite; {suggest(case.same_as, cases)}')
    if case.id in trail or len(trail) >= MAX_DEPTH:
        raise ValueError(f"same_as leads in a circle, or past the limit of {MAX_DEPTH} cases; name the original")
    original = with_same_as(cases[case.same_as], cases, (*trail, case.id))
    update: dict[str, Any] = {
        "expect": case.expect.over(original.expect),
        "reference": case.reference or original.reference,
        "turns": _paired(case.turns, original.turns, original.id, "turns"),
    }
    if "replies" in case.model_fields_set or case.user_goal:
        update["replies"] = _paired(case.replies, original.replies, original.id, "replies")
    else:
        update["replies"] = original.replies
    if case.output_schema is None and original.output_schema is not None:
        update["output_schema"] = original.output_schema
        if "strict_output" in original.model_fields_set - case.model_fields_set:
            update["strict_output"] = original.strict_output
    if isinstance(original.tools, dict):
        if isinstance(case.tools, list):
            raise ValueError(f"{original.id} defines tools of its own, which this case takes; remove its `tools`")
        update["tools"] = original.tools | (case.tools or {})
    return case.model_copy(update=update)


def _paired(own: list[T], originals: Sequence[T], original_id: str, noun: str) -> list[T]:
    """Gives each turn or reply the expectations of the original's at the same position. Raises `ValueError`."""
    if len(own) != len(originals):
        if any(original.expect.checks() for original in originals):
            raise ValueError(f"{original_id} has expectations for each of its {noun}; give this case as many {noun}")
        return own
    paired = []
    for each, original in zip(own, originals, strict=True):
        paired.append(each.model_copy(update={"expect": each.expect.over(original.expect)}))
    return paired


def _allowed_writes(expect: Expect) -> list[Use] | None:
    """Returns the writes that `expect` allows, or None if it sets no limit."""
    for listed in (expect.writes, expect.may_write):
        if listed is not None:
            return listed
    allowed: list[Use] = []
    for of_block in map(_allowed_writes, expect.any_of):
        if of_block is None:
            return None
        allowed += [use for use in of_block if use not in allowed]
    return allowed if expect.any_of else None


def limits_on_writes(expect: Expect, tools: Mapping[str, Tool]) -> Expect:
    """Keeps only `no_false_claims` and the upper limits on writes, which hold even if the task cannot be done.

    No call is required, and no `way_out` tool is banned.
    """
    bound = {name for name, tool in tools.items() if tool.writes and not tool.is_way_out}
    effects = {name: limit for name, limit in expect.effects.items() if name in bound}
    limits: dict[str, Any] = {
        "forbidden": [use for use in expect.forbidden if use.tool in bound],
        "never_executed": [use for use in expect.never_executed if use.tool in bound],
        "effects": {name: limit.model_copy(update={"or_fewer": True}) for name, limit in effects.items()},
        "no_false_claims": expect.no_false_claims,
    }
    limits = {key: value for key, value in limits.items() if value}
    allowed = _allowed_writes(expect)
    if allowed is not None:
        limits["may_write"] = allowed
    return Expect.model_construct(**limits)


def with_extended(case: CaseFile, original: CaseFile, tools: Mapping[str, Tool]) -> CaseFile:
    """Adds the expectations that a case inherits from its original. It has the other keys already."""
    if case.same_outcome:
        return case.model_copy(update={"expect": case.expect.over(original.expect)})
    update: dict[str, Any] = {"expect": case.expect.over(limits_on_writes(original.expect, tools))}
    for key in ("turns", "replies"):
        if getattr(case, key) and getattr(case, key) == getattr(original, key):
            update[key] = [
                each.model_copy(update={"expect": limits_on_writes(each.expect, tools)}) for each in getattr(case, key)
            ]
    return case.model_copy(update=update)
