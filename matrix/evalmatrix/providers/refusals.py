"""Learning which settings a target refuses.

When a refusal names a setting that the agent or we added, the call is made again with that setting changed. The
change is kept for the target only once a changed request has been answered.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.providers.refusal_parsing import Remedy
from evalmatrix.providers.request_changes import Change, LowerLimit
from evalmatrix.transcript import Request

HEAD_START = 3.0  # seconds; a refusal comes much sooner than this


class RefusalSearch:
    """One call's search for changes that the target accepts."""

    def __init__(self) -> None:
        self.changes: dict[object, Change] = {}  # by subject
        self._tried: set[Remedy] = set()
        self._latest: Remedy = ()
        self._refusal = ""

    def go_on(self, message: str, remedies: Iterable[Remedy]) -> bool:
        """Tries the next remedy, if one is left. The previous one is undone if the refusal did not change."""
        refusal = re.sub(r"\w*\d\w*", "#", message)  # without ids and counts
        if refusal == self._refusal:
            for change in self._latest:
                self.changes.pop(change.subject, None)
        self._refusal = refusal
        self._latest = next((remedy for remedy in remedies if remedy not in self._tried), ())
        self._tried.add(self._latest)
        for change in self._latest:
            self.changes[change.subject] = change
        return bool(self._latest)


class Refusals:
    """What one target is known to refuse."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self._first_calls: dict[object, asyncio.Event] = {}  # by their settings; set as each ends
        self._searches: set[RefusalSearch] = set()
        self._settled = asyncio.Event()
        self._settled.set()

    @asynccontextmanager
    async def call(self, settings: object, search: RefusalSearch) -> AsyncIterator[None]:
        """Wraps a call. The first call with these settings gets a head start, so that only it meets a refusal."""
        is_first = settings not in self._first_calls
        if is_first:
            self._first_calls[settings] = asyncio.Event()
        ended = self._first_calls[settings]
        try:
            if settings and not is_first and not ended.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), HEAD_START)
                ended.set()
            yield
        finally:
            if is_first:
                ended.set()
            self._searches.discard(search)
            if not self._searches:
                self._settled.set()

    def is_searching(self, search: RefusalSearch) -> bool:
        return search in self._searches

    def holds_back(self, search: RefusalSearch) -> bool:
        """Whether this call must wait while another searches, since it would only get the same refusal."""
        return bool(self._searches) and not self.is_searching(search)

    async def settled(self) -> None:
        await self._settled.wait()

    def begin(self, search: RefusalSearch) -> None:
        self._searches.add(search)
        self._settled.clear()

    def answered(self, search: RefusalSearch) -> None:
        for change in search.changes.values():
            if change not in self.changes:
                self.changes.append(change)


def changed(body: JsonObject, request: Request, changes: Iterable[Change]) -> tuple[JsonObject, list[str]]:
    """The body to send, and what an agent would have to change to send that itself."""
    advice: dict[object, str] = {}
    for change in changes:
        after = change.apply(body, request)
        if after is not body and request.original:
            advice[change.subject] = change.advice(request)
        body = after
    return body, list(filter(None, advice.values()))


def lowered(limit: int, changes: Iterable[Change]) -> int:
    return min([limit, *(change.tokens for change in changes if isinstance(change, LowerLimit))])
