"""Building a case's conversation: its history, its attachments and the user's part in its scripts."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from evalmatrix.base.jsonvalue import Json, plain
from evalmatrix.suites import attachments
from evalmatrix.suites.attachments import AttachedFile
from evalmatrix.suites.case import Reply, Tool
from evalmatrix.suites.load.files import Files
from evalmatrix.suites.schema.cases import CaseFile, Move, Turn
from evalmatrix.suites.schema.conversations import PastMessage
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.transcript import Assistant, Attachment, Call, Message, ToolResult, User
from evalmatrix.yamlfiles.validation import Where

_NOTHING = Expect.model_construct()


def turns_of(case: CaseFile) -> list[Turn]:
    """Returns a case's turns, at least one. The case's own `approve` and `attachments` go with the first."""
    turns = case.turns or [Turn.model_construct(user=case.user or "", approve=[], attachments=[], expect=_NOTHING)]
    if not (case.approve or case.attachments):
        return turns
    first = turns[0]
    update = {"approve": case.approve + first.approve, "attachments": case.attachments + first.attachments}
    return [first.model_copy(update=update), *turns[1:]]


def replies_of(case: CaseFile) -> tuple[Reply, ...]:
    replies = []
    for number, reply in enumerate(case.replies, 1):
        turn = Turn.model_construct(
            user=reply.say, approve=reply.approve, attachments=reply.attachments, expect=reply.expect
        )
        replies.append(Reply(number, reply.when, turn))
    return tuple(replies)


def _attachment_names(case: CaseFile) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    """Each name, with its place in the case."""
    for index, name in enumerate(case.attachments):
        yield name, ("attachments", index)
    for key in ("turns", "replies", "history"):
        for number, message in enumerate(getattr(case, key)):
            for index, name in enumerate(message.attachments):
                yield name, (key, number, "attachments", index)


def attached_files(case: CaseFile, files: Files, folder: Path, where: Where) -> dict[str, AttachedFile]:
    """Returns a case's attachments, by the names that the case gives them."""
    found = {}
    total = 0
    for name, location in _attachment_names(case):
        with files.collecting(where, *location):
            found[name] = files.attachment(name, folder)
            total += found[name].size
            if total > attachments.MAX_BYTES:
                limit = attachments.MAX_BYTES // 2**20
                raise ValueError(f"this case's attachments pass the limit of {limit} MiB in all; shrink or drop some")
    return found


def history_of(entries: Sequence[PastMessage], attached: Mapping[str, AttachedFile]) -> tuple[Message, ...]:
    """Builds a history as it is sent to a model, but without the content of attachments."""
    messages: list[Message] = []
    for entry in entries:
        if entry.user is not None:
            found = [attached[name] for name in entry.attachments if name in attached]
            described = tuple(Attachment(file.media_type, file.digest, file.path.name) for file in found)
            messages.append(User(entry.user, attachments=described))
            continue
        text = entry.say
        if messages and isinstance(messages[-1], Assistant):  # some protocols take no two replies in a row
            text = f"{messages[-1].text}\n\n{text}".strip()
            messages.pop()
        messages += _past_reply(text, entry, len(messages))
    return tuple(messages)


def _past_reply(text: str, entry: PastMessage, position: int) -> list[Message]:
    calls = []
    for number, use in enumerate(entry.uses, position):
        calls.append(Call(use.tool, plain(use.arguments), f"past{number:05d}"))  # Mistral takes ids of nine characters
    reply = Assistant(text, tuple(calls))
    if not calls:
        return [reply]
    if entry.error is not None:
        return [reply, ToolResult({"error": plain(entry.error)}, "failed", "error")]
    if len(calls) == 1:
        return [reply, ToolResult(plain(entry.returns))]
    return [reply, *map(_one_of_several, plain(entry.returns))]


def _one_of_several(result: Json) -> ToolResult:
    has_failed = isinstance(result, dict) and list(result) == ["error"] and result["error"]
    return ToolResult(result, "failed", "error") if has_failed else ToolResult(result)


def problems(case: CaseFile, settings: Settings, tools: Mapping[str, Tool], where: Where) -> Iterator[str]:
    if case.user_goal and not settings.user_target:
        yield f"{where(('user_goal',))}: no model is named to play this user; set user_target: provider:model"
    if case.attack and case.attack.user:
        yield f"{where(('attack', 'user'))}: an attack takes marker, call and say; put the user's words in `user`"
    if case.history:
        yield from _history_problems(case.history, tools, where)
    for key, moves in (("reference", case.reference), ("bad_run", case.bad_run)):
        for number, reason in _misplaced_users(case, moves, tools):
            yield f"{where((key, number))}: {reason}"


def _ends_turn(move: Move | PastMessage, tools: Mapping[str, Tool]) -> bool:
    uses = move.call + move.calls
    return not uses or any(use.tool in tools and tools[use.tool].rules.ends_turn for use in uses)


def _history_problems(history: Sequence[PastMessage], tools: Mapping[str, Tool], where: Where) -> Iterator[str]:
    if not _ends_turn(history[-1], tools):
        place = where(("history", len(history) - 1))
        yield f"{place}: the history ends on a call, so it is not the user's turn; add the agent's answer as `say`"
    for number, entry in enumerate(history):
        if entry.user is not None:
            return
        if entry.uses:
            yield f"{where(('history', number))}: the history has a call before the user has spoken; start with `user`"
            return


def _misplaced_users(case: CaseFile, moves: Sequence[Move], tools: Mapping[str, Tool]) -> Iterator[tuple[int, str]]:
    """Each `user` step of a script that could not be played, with the reason."""
    written_turns = len(case.turns)
    if case.user is not None:
        written_turns += 1
    turns_ended = 0
    users_turn = True
    for number, move in enumerate(moves):
        if move.user:
            if not case.user_goal:
                yield number, "a `user` step is for a case with user_goal; remove it"
            elif not users_turn:
                yield number, "it is not the user's turn here; put the agent's answer before it"
            elif turns_ended < written_turns:
                yield number, "the case itself gives the user's words for this turn; remove this step"
            elif move.is_user_only and number == len(moves) - 1:
                yield number, "the agent always answers the user's last message; add its answer as `say`"
        users_turn = not (move.is_user_only or move.subagent) and _ends_turn(move, tools)
        if users_turn:
            turns_ended += 1


def joined_moves(moves: Sequence[Move]) -> tuple[Move, ...]:
    """Merges a script's steps into one per model reply, with its calls in `call` and the user's words in `user`."""
    joined = []
    user = ""
    for move in moves:
        if move.is_user_only:
            user = move.user
            continue
        if user or move.calls:
            move = move.model_copy(update={"user": move.user or user, "call": move.call + move.calls, "calls": []})
        joined.append(move)
        user = ""
    return tuple(joined)
