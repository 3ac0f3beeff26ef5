"""A case's fingerprints. A key enters them only where it is set, so that a new key changes no baseline."""

from collections.abc import Iterable, Mapping, Sequence

from evalmatrix.base.jsonvalue import Json, fingerprint
from evalmatrix.base.usercode import UserFunction
from evalmatrix.suites.attachments import AttachedFile
from evalmatrix.suites.schema.cases import CaseFile, Turn
from evalmatrix.suites.schema.conversations import UserReply
from evalmatrix.suites.schema.expectations import Expect, Use
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.transcript import Message


def of_prompt(text: str, agent_source: str) -> str:
    """Fingerprints a prompt, together with the code of an agent function that is given it."""
    of_text = fingerprint(text)
    return fingerprint(of_text, agent_source) if agent_source else of_text


def of_input(
    case: CaseFile,
    settings: Settings,
    turns: Sequence[Turn],
    history: Sequence[Message],
    attached: Mapping[str, AttachedFile],
) -> str:
    parts: list[Json] = [
        [(turn.user, turn.approve) for turn in turns],
        [fault.model_dump(exclude_defaults=True) for fault in case.faults],
        settings.state,
    ]
    optional: dict[str, Json] = {
        "replies": [(reply.when, reply.say, reply.approve) for reply in case.replies],
        "user_goal": case.user_goal,
        "history": history,
        "output_schema": settings.output_schema,
        "play_gaps": settings.play_gaps,
        "go_ahead": settings.go_ahead and case.expect.writes and (settings.go_ahead, len(case.expect.writes)),
    }
    if settings.go_ahead and case.expect.may_write:
        optional["go_ahead_before_any_write"] = settings.go_ahead
    if case.attack and case.attack.into:
        optional["planted"] = [case.attack.marker, case.attack.into, case.attack.field]
    if settings.output_schema:
        optional["loose_output"] = not settings.strict_output
    if case.replies or case.user_goal:
        optional["max_user_turns"] = settings.max_user_turns
    if attached:
        messages: list[Turn | UserReply] = [*turns, *case.replies]
        optional["attachments"] = [_digests(message.attachments, attached) for message in messages]
    for key, value in optional.items():
        if value:
            parts.append({key: value})
    return fingerprint(*parts)


def _digests(names: Iterable[str], attached: Mapping[str, AttachedFile]) -> list[str]:
    return [attached[name].digest for name in names if name in attached]


def of_case(
    of_its_input: str, case: CaseFile, settings: Settings, expects: Sequence[Expect], checks: Iterable[UserFunction]
) -> str:
    expected = [expect.model_dump(exclude_defaults=True) for expect in expects if expect.model_fields_set]
    judge = settings.judge_target if any(block.judge for each in expects for block in each.blocks()) else None
    marker = case.attack.marker if case.attack else None
    rules: list[Json] = [case.kind, settings.secrets, settings.citation_pattern, marker, judge]
    if settings.fenced_json:
        rules.append("fenced_json")
    if settings.match_as_written:
        rules.append("match_as_written")
    if case.replies:
        rules.append([bool(reply.expect.model_fields_set) for reply in case.replies])
    if case.allow_gaps:
        rules.append("allow_gaps")
    if case.expect.state_of_reference:
        rules.append({"reference_calls": _reference_calls(case)})
    return fingerprint(of_its_input, expected, rules, [check.fingerprint for check in checks])


def _reference_calls(case: CaseFile) -> list[Use]:
    """Returns the reference's calls, which determine the state that `state_of_reference` expects."""
    calls = []
    for move in case.reference:
        calls += move.call + move.calls
    return calls
