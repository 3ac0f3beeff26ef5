"""What a case takes from the one that its `same_as` names."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from evalmatrix.base.text import suggest
from evalmatrix.suites.schema.cases import CaseFile, Turn
from evalmatrix.suites.schema.conversations import UserReply

MAX_TWINS = 16
T = TypeVar("T", Turn, UserReply)


def with_twin(case: CaseFile, cases: Mapping[str, CaseFile], trail: tuple[str, ...] = ()) -> CaseFile:
    """The case with its original's expectations and reference, and all that those need. Raises `ValueError`."""
    if case.same_as is None:
        return case
    if case.same_as not in cases:
        raise ValueError(f'no valid case "{case.same_as}" is in this suite; {suggest(case.same_as, cases)}')
    if case.id in trail or len(trail) >= MAX_TWINS:
        raise ValueError(f"same_as leads in a circle, or past the limit of {MAX_TWINS} twins; name the original")
    original = with_twin(cases[case.same_as], cases, (*trail, case.id))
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
    """Each turn or reply with the expectations of its counterpart."""
    if len(own) != len(originals):
        if any(original.expect.checks() for original in originals):
            raise ValueError(f"{original_id} has expectations for each of its {noun}; give this case as many {noun}")
        return own
    paired = []
    for each, original in zip(own, originals, strict=True):
        paired.append(each.model_copy(update={"expect": each.expect.over(original.expect)}))
    return paired
