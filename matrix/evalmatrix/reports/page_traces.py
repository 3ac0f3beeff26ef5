"""The traces in the HTML report, each aligned with its counterpart, and the values that they share."""

import base64
from collections.abc import Collection
from functools import lru_cache

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, encode
from evalmatrix.reports.alignment import Pair, align, first_difference
from evalmatrix.reports.excerpts import shortened
from evalmatrix.reports.timeline import Timeline
from evalmatrix.reports.trial_lookup import CounterpartFinder, TrialAddress
from evalmatrix.store.records import Trial
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.records import Summary
from evalmatrix.transcript import ToolSpec

_BYTES_OF_A_PLACE = 7

MOST_TRACES = 5_000
MOST_READ = 1_000_000_000  # bytes of stored trials
MOST_STEPS = 2_000
MOST_CHARACTERS = 2_000  # per text; a longer trace gets fewer
FEWEST_CHARACTERS = 160
TRACE_CHARACTERS = 40_000
PROMPT_CHARACTERS = 50_000  # of a prompt, or of a tool's definition
LARGEST_ATTACHMENT = 1_500_000  # bytes
ALL_ATTACHMENTS = 4_500_000
SAFE_MEDIA = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")  # no SVG: it can hold a script

_NOT_DRAWN = {"spent": "", "body_key": "", "result_key": "", "unasked": False, "played": False, "under": 0}
# A row of an alignment as a letter; web/trace.js reads these.
_ON_BOTH_SIDES = {"same": "=", "wording": "~", "differs": "!"}
_ON_THE_LEFT = {"same": "[", "wording": "(", "differs": "<"}
_ON_THE_RIGHT = {"same": "]", "wording": ")", "differs": ">"}


def script_safe(value: Json) -> bytes:
    """Encodes JSON with "<" escaped, so that it cannot close the script element that holds it."""
    return encode(value).replace(b"<", b"\\u003c")


class SharedValues:
    def __init__(self) -> None:
        self._places: dict[bytes, int] = {}
        self.size = 0  # bytes that the values, and all mentions of them, take in the page

    def add(self, value: Json) -> int:
        encoded = script_safe(value)
        if encoded not in self._places:
            self._places[encoded] = len(self._places)
            self.size += len(encoded) + 1
        self.size += _BYTES_OF_A_PLACE
        return self._places[encoded]

    def values(self) -> list[Raw]:
        return list(map(Raw, self._places))


class PageTraces:
    """Collects traces until `shared` holds `most_bytes`, or another limit is reached."""

    def __init__(self, summary: Summary, run: StoredRun, store: Store, shared: SharedValues, most_bytes: int) -> None:
        self._run = run
        self._counterparts = CounterpartFinder(summary, run, store)
        self._shared = shared
        self._most_bytes = most_bytes
        self._bytes_read = 0
        self._attachment_bytes = 0
        self._places: dict[tuple[str, str], dict[int, int]] = {}
        self._stored_timeline = lru_cache(maxsize=16)(self._load)
        self._prompt_place = lru_cache(maxsize=64)(self._add_prompt)
        self._tools_place = lru_cache(maxsize=64)(self._add_tools)
        self.count = 0
        self.attachments: dict[str, str | None] = {}  # in base64, by digest; None for one that is left out

    @property
    def full(self) -> bool:
        return self._shared.size > self._most_bytes or self.count >= MOST_TRACES

    @property
    def spent(self) -> bool:
        """Whether the page is full, or so much has been read that only examples of causes are still worth adding."""
        return self.full or self._bytes_read > MOST_READ

    def places(self, target: str, case: str) -> dict[int, int]:
        """Where in the shared values each trial's alignment is, by trial number."""
        return self._places.get((target, case), {})

    def add(self, target: str, case: str, numbers: Collection[int]) -> None:
        places = self._places.setdefault((target, case), {})
        wanted = set(numbers) - places.keys()
        if not wanted:
            return
        last = max(wanted)
        for trial in self._run.trials(target, case):
            self._bytes_read += len(encode(trial.transcript))
            if trial.trial in wanted and len(trial.transcript) <= MOST_STEPS:
                places[trial.trial] = self._add_alignment(trial)
                self.count += 1
                if self.spent:
                    return
            if trial.trial >= last:
                return

    def _add_alignment(self, trial: Trial) -> int:
        address = TrialAddress(self._run, trial.target, trial.case, trial.trial)
        right = self._counterparts.timeline(address, trial, _characters_kept(trial))
        left = self._counterpart(address, passed=trial.verdict == "pass")
        pairs = align(left, right)
        left_place = self._add_timeline(left) if left else None
        letters = "".join(map(_letter, pairs))
        places = [left_place, self._add_timeline(right), self._add_setup(right)]
        return self._shared.add([*places, letters, first_difference(pairs)])

    def _add_setup(self, timeline: Timeline) -> int:
        """Stores a trial's prompts, tools and criteria, which many trials share, and returns their index."""
        add = self._shared.add
        prompts = [self._prompt_place(prompt) for prompt in timeline.sent.prompts]
        tools = self._tools_place(encode(timeline.sent.tools))
        checks = list(map(add, timeline.checks))
        return add([add(timeline.purpose), prompts, tools, timeline.request_notes, checks])

    def _add_prompt(self, prompt: str) -> int:
        return self._shared.add(shortened(prompt, PROMPT_CHARACTERS))

    def _add_tools(self, encoded: bytes) -> int:
        places = []
        for tool in msgspec.json.decode(encoded, type=list[ToolSpec]):
            texts = (tool.name, tool.description, tool.parameters)
            places.append(self._shared.add([shortened(text, PROMPT_CHARACTERS) for text in texts]))
        return self._shared.add(places)

    def _counterpart(self, shown: TrialAddress, *, passed: bool) -> Timeline | None:
        for counterpart in self._counterparts.counterparts(shown, passed=passed):
            if isinstance(counterpart, Timeline):
                return counterpart
            timeline = self._stored_timeline(counterpart)
            if timeline:
                return timeline
        return None

    def _load(self, address: TrialAddress) -> Timeline | None:
        trial = address.load()
        if trial is None:
            return None
        self._bytes_read += len(encode(trial.transcript)) * address.trial  # the trials before it were read as well
        if len(trial.transcript) > MOST_STEPS:
            return None
        return self._counterparts.timeline(address, trial, _characters_kept(trial))

    def _add_timeline(self, timeline: Timeline) -> int:
        """Stores a timeline. Times and tokens are kept apart from the entries, so that trials can share entries."""
        add = self._shared.add
        entries, spent = [], []
        for entry in timeline.entries:
            entries.append(add(replace(entry, **_NOT_DRAWN)))
            spent.append(entry.spent)
            for attachment in entry.attachments:
                if attachment.media_type in SAFE_MEDIA and attachment.digest not in self.attachments:
                    self.attachments[attachment.digest] = self._embedded(attachment.digest)
        return add([add(timeline.title), timeline.verdict, timeline.spent, add(entries), spent])

    def _embedded(self, digest: str) -> str | None:
        content = self._run.attachment(digest)
        room = min(LARGEST_ATTACHMENT, ALL_ATTACHMENTS - self._attachment_bytes)
        if content is None or len(content) > room:
            return None
        self._attachment_bytes += len(content)
        return base64.b64encode(content).decode()


def _letter(pair: Pair) -> str:
    if pair.left is None:
        return _ON_THE_RIGHT[pair.mark]
    if pair.right is None:
        return _ON_THE_LEFT[pair.mark]
    return _ON_BOTH_SIDES[pair.mark]


def _characters_kept(trial: Trial) -> int:
    share = TRACE_CHARACTERS // (len(trial.transcript) + 1)
    return max(FEWEST_CHARACTERS, min(MOST_CHARACTERS, share))
