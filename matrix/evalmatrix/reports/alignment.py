"""Aligns two timelines row by row, for the terminal and the HTML report."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.reports.timeline import Entry, Timeline

# "wording" is a difference in what was said, which two runs of a real model nearly always have.
Mark: TypeAlias = Literal["same", "wording", "differs"]
_Key: TypeAlias = Callable[[Entry], Hashable]

_SAID_IN_PASSING = ("reasoning", "commentary")
_SAID = (*_SAID_IN_PASSING, "reply", "side_call", "answer")


class Pair(NamedTuple):
    left: Entry | None
    right: Entry | None
    mark: Mark


def align(left: Timeline | None, right: Timeline) -> list[Pair]:
    """Every entry of both timelines, once and in order. Only the left may be an outline."""
    if left is None:
        return _alone(right.entries)
    if not left.verdict:
        return _along_outline(left, right)
    pairs = []
    for left_turn, right_turn in zip_longest(_turns(left), _turns(right), fillvalue=list[Entry]()):
        for one, other in _match(left_turn, right_turn, [_exactly, _roughly]):
            pairs.append(Pair(one, other, _mark(one, other)))
    return pairs


def first_difference(pairs: Sequence[Pair]) -> int | None:
    """Returns the first row where the actions differ, or else the first where the wording does."""
    marks = [pair.mark for pair in pairs]
    if "differs" in marks:
        return marks.index("differs")
    if "wording" in marks:
        return marks.index("wording")
    return None


def _alone(entries: Sequence[Entry]) -> list[Pair]:
    return [Pair(None, entry, "same") for entry in entries]


def _exactly(entry: Entry) -> Hashable:
    if entry.kind == "call":
        return entry.name, entry.body_key, entry.unasked
    return object()  # equal to nothing, so that calls are paired first


def _roughly(entry: Entry) -> Hashable:
    if entry.kind == "call":
        return entry.name, entry.unasked
    return entry.kind


def _match(
    left: Sequence[Entry], right: Sequence[Entry], keys: Sequence[_Key]
) -> Iterator[tuple[Entry | None, Entry | None]]:
    """Pairs the entries that are equal by the first key, then the entries between them by the next key."""
    if not (keys and left and right):
        yield from zip_longest(left, ())
        yield from zip_longest((), right)
        return
    key, *further_keys = keys
    matcher = SequenceMatcher(None, list(map(key, left)), list(map(key, right)), autojunk=False)
    for operation, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        left_part, right_part = left[left_start:left_end], right[right_start:right_end]
        if operation == "equal":
            yield from zip(left_part, right_part, strict=True)
        else:
            yield from _match(left_part, right_part, further_keys)


def _turns(timeline: Timeline) -> list[list[Entry]]:
    turns: list[list[Entry]] = []
    for entry in timeline.entries:
        if entry.kind == "user" or not turns:
            turns.append([])
        turns[-1].append(entry)
    return turns


def _mark(left: Entry | None, right: Entry | None) -> Mark:
    if left is None or right is None:
        only = left or right
        return "wording" if only and only.kind in (*_SAID_IN_PASSING, "answer") else "differs"
    if left.result_key != right.result_key:
        return "differs"
    if left.body_key == right.body_key:
        return "same"
    if left.kind in _SAID or left.played:
        return "wording"
    return "differs"


def _along_outline(outline: Timeline, timeline: Timeline) -> list[Pair]:
    """Aligns a timeline with an outline, which holds only tool names, so that only the calls can differ."""
    opening, middle, closing = _around_calls(timeline.entries)
    calls = [entry for entry in middle if entry.kind == "call" and not entry.unasked]
    pairs = _alone(opening)
    waiting = iter(middle)
    for left, right in _match(outline.entries, calls, [_roughly]):
        if right is not None:
            for entry in waiting:
                if entry is right:
                    break
                pairs.append(Pair(None, entry, "same"))
        pairs.append(Pair(left, right, "same" if left and right else "differs"))
    return pairs + _alone([*waiting, *closing])


def _around_calls(entries: Sequence[Entry]) -> tuple[Sequence[Entry], Sequence[Entry], Sequence[Entry]]:
    """Splits entries in three: up to the user's first message, the middle, and the last answer with its status."""
    start = sum(entry.history for entry in entries)
    if entries[start].kind == "user":
        start += 1
    end = len(entries)
    while end > start and entries[end - 1].kind in ("reasoning", "reply", "answer", "end"):
        end -= 1
    return entries[:start], entries[start:end], entries[end:]
