"""`run --reuse`: a request that a stored run has answered gets that reply, and any other goes to the model.

A target's or played user's reply is reused only in the same trial of the same case. A judge's is reused in any.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, dumps, fingerprint
from evalmatrix.providers.prices import ModelPrices
from evalmatrix.providers.target import Target
from evalmatrix.runtime.reply_text import split_thought
from evalmatrix.store.records import Trial
from evalmatrix.store.runs import StoredRun
from evalmatrix.transcript import Assistant, Message, Model, Request, ToolResult, User, as_sent

# These identify a session or a user to the vendor, and many agents make new ones in each run.
_UNSEEN_BY_THE_MODEL = ("user", "metadata", "safety_identifier", "prompt_cache_key")


def _as_read(message: Message) -> Json:
    """Returns a message without ids and thinking, which a stored reply does not keep as they were sent."""
    if isinstance(message, User):
        attached = [(each.digest or each.url, each.name, each.media_type) for each in message.attachments]
        return message.text, attached, message.native
    if isinstance(message, ToolResult):
        return message.content, message.is_error, message.native
    is_a_reply = bool(message.request_key)  # else someone wrote it, as in a case's history
    said = split_thought(message.text)[1] if is_a_reply else message.text
    return said, message.commentary, [(call.name, call.arguments) for call in message.calls]


def request_key(model: str, request: Request) -> str:
    """Fingerprints a request. `model` is the fingerprint of the model that answers, with its parameters."""
    original = request.original
    if original:
        fields = {key: value for key, value in original.fields.items() if key not in _UNSEEN_BY_THE_MODEL}
        original = replace(original, fields=fields, system="", tools=())
    setup = request.system, request.tools, request.output_schema, request.controls, original
    return fingerprint(model, dumps([setup, *map(_as_read, request.messages)]))  # a model sees the order of keys


class StoredReplies:
    """One trial's replies, by the request that each answered. An agent may send its requests in any order."""

    def __init__(self, messages: Iterable[Message], key_of: Callable[[Assistant], str]) -> None:
        self._replies: dict[str, deque[Assistant]] = defaultdict(deque)
        for message in messages:
            if isinstance(message, Assistant) and key_of(message):
                self._replies[key_of(message)].append(message)

    def take(self, key: str) -> Assistant | None:
        replies = self._replies.get(key)
        return replies.popleft() if replies else None

    def unused(self) -> list[Assistant]:
        return [reply for replies in self._replies.values() for reply in replies]


def _by_key(replies: Iterable[Assistant]) -> dict[str, Assistant]:
    return {reply.request_key: reply for reply in replies}


def _repriced(reply: Assistant | None, target: Target) -> Assistant | None:
    """Prices a reply anew if the provider file gives the price, since that may have been edited."""
    if not (reply and reply.usage and target.price):
        return reply
    return replace(reply, cost=ModelPrices(((0, target.price),)).cost(reply.usage), retry_cost=0.0)


class Reuse:
    """The run that is reused, if any. Redacted trials are skipped, since they no longer hold what the model said."""

    def __init__(self, run: StoredRun | None, *, has_judge: bool) -> None:
        self._run = run
        self._judges_replies: dict[str, Assistant] = {}  # of all trials, since a question is asked once in a run
        for trial in run.trials() if run and has_judge else ():
            if trial.verdict != "error":  # otherwise an unusable reply would be reused for ever
                self._judges_replies |= _by_key(trial.judge_replies)

    def for_trial(self, target: str, case: str, number: int, paid_for: Sequence[Assistant]) -> "TrialCalls":
        """`paid_for` are the target's replies in an attempt at this trial that was given up."""
        stored = self._run.trial(target, case, number) if self._run else None
        return TrialCalls(None if stored is None or stored.redacted else stored, self._judges_replies, paid_for)


class TrialCalls:
    """Marks each of a trial's replies with its request, so that a later run can reuse it."""

    def __init__(
        self, stored: Trial | None, judges_replies: dict[str, Assistant], paid_for: Sequence[Assistant]
    ) -> None:
        earlier = as_sent(stored.transcript) if stored else ()
        self._targets = StoredReplies(earlier, lambda reply: reply.request_key)
        self.given_up = StoredReplies(paid_for, lambda reply: reply.request_key)
        self.paid_for: list[Assistant] = []  # the target's replies that this run asked for
        self._judges = judges_replies
        self._users = _by_key(stored.user_replies if stored and stored.verdict != "error" else ())
        self.judge_replies: list[Assistant] = []
        self.user_replies: list[Assistant] = []

    def of_target(self, model: Model, identity: str, target: Target) -> Model:
        """Wraps the target's model.

        For the case's limits, a reused reply keeps its time, and is repriced if the provider file gives a price.
        """

        async def ask(request: Request, key: str) -> Assistant:
            """A trial that is played again gets the same replies, as slowly, so that it is no second chance."""
            reply = self.given_up.take(key)
            if reply:
                await asyncio.sleep(reply.waited + reply.seconds)
            else:
                reply = await model.ask(request)
            self.paid_for.append(replace(reply, request_key=key))
            return reply

        return _Reusing(ask, identity, lambda key: _repriced(self._targets.take(key), target), None)

    def of_judge(self, model: Model, identity: str) -> Model:
        return _Reusing(lambda request, _: model.ask(request), identity, self._judges.get, self.judge_replies)

    def of_user(self, model: Model, identity: str) -> Model:
        return _Reusing(lambda request, _: model.ask(request), identity, self._users.get, self.user_replies)


class _Reusing:
    def __init__(
        self,
        ask: Callable[[Request, str], Awaitable[Assistant]],
        identity: str,
        find: Callable[[str], Assistant | None],
        log: list[Assistant] | None,
    ) -> None:
        """`ask` gets each new request with its key. `log` is for replies that the trace does not hold."""
        self._ask = ask
        self._identity = identity
        self._find = find
        self._log = log

    async def ask(self, request: Request) -> Assistant:
        key = request_key(self._identity, request)
        stored = self._find(key)
        if stored and stored.seconds > request.timeout:  # it would not have come in time
            stored = None
        reply = replace(stored or await self._ask(request, key), request_key=key, reused=stored is not None)
        if self._log is None:
            return reply
        kept = Assistant(reply.text, reply.calls, reply.stop, cost=0.0, request_key=key, reused=reply.reused)
        self._log.append(kept)
        return reply
