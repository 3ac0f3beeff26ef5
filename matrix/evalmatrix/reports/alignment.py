"""Two traces, row by row. The terminal and the page both draw this alignment."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.reports.traces import Entry, Trace

# "wording" is a difference in what was said, which two runs of a real model nearly always have.
Mark: TypeAlias = Literal["same", "wording", "differs"]
_Pairs: TypeAlias = Iterator[tuple[Entry | None, Entry | None]]


class Pair(NamedTuple):
    left: Entry | None
    right: Entry | None
    mark: Mark


def _exactly(entry: Entry) -> Hashable:
    return (entry.kind, entry.name, entry.given, entry.injected) if entry.kind == "call" else object()


def _roughly(entry: Entry) -> Hashable:
    return (entry.name, entry.injected) if entry.kind == "call" else entry.kind


def _match(left: Sequence[Entry], right: Sequence[Entry], keys: Sequence[Callable[[Entry], Hashable]]) -> _Pairs:
    """Pair what is equal by the first key, then what lies between by the next."""
    if not (keys and left and right):
        yield from ((entry, None) for entry in left)
        yield from ((None, entry) for entry in right)
        return
    matcher = SequenceMatcher(None, [*map(keys[0], left)], [*map(keys[0], right)], autojunk=False)
    for operation, i, j, k, m in matcher.get_opcodes():
        if operation == "equal":
            yield from zip(left[i:j], right[k:m], strict=True)
        else:
            yield from _match(left[i:j], right[k:m], keys[1:])


def _turns(trace: Trace) -> list[list[Entry]]:
    turns: list[list[Entry]] = []
    for entry in trace.entries:
        if entry.kind == "user" or not turns:
            turns.append([])
        turns[-1].append(entry)
    return turns


def _mark(left: Entry | None, right: Entry | None) -> Mark:
    if left is None or right is None:
        only = left or right
        return "wording" if only and only.kind == "aside" else "differs"
    if (left.given, left.got) == (right.given, right.got):
        return "same"
    return "wording" if left.kind in ("aside", "reply") and left.got == right.got else "differs"


def _along_outline(outline: Trace, trace: Trace) -> Iterator[Pair]:
    """An outline knows only which tools the model called, so nothing else can differ from it."""
    calls = [entry for entry in trace.entries if entry.kind == "call" and not entry.injected]
    closing = len(trace.entries)
    while closing and trace.entries[closing - 1].kind in ("reply", "end"):
        closing -= 1
    opening = int(bool(closing) and trace.entries[0].kind == "user")
    yield from (Pair(None, entry, "same") for entry in trace.entries[:opening])
    others = iter(trace.entries[opening:closing])
    for left, right in _match(outline.entries, calls, [_roughly]):
        while right is not None and (entry := next(others)) is not right:
            yield Pair(None, entry, "same")
        yield Pair(left, right, "same" if left and right else "differs")
    yield from (Pair(None, entry, "same") for entry in (*others, *trace.entries[closing:]))


def align(left: Trace | None, right: Trace) -> list[Pair]:
    """Every entry of both traces, once and in order. Only the left may be an outline."""
    if left is None:
        return [Pair(None, entry, "same") for entry in right.entries]
    if not left.verdict:
        return list(_along_outline(left, right))
    turns = zip_longest(_turns(left), _turns(right), fillvalue=list[Entry]())
    return [Pair(*pair, _mark(*pair)) for one, other in turns for pair in _match(one, other, [_exactly, _roughly])]


def first_difference(pairs: Sequence[Pair]) -> int | None:
    """Where the two first did something else; failing that, where they first said something else."""
    marks = [pair.mark for pair in pairs]
    return marks.index("differs") if "differs" in marks else marks.index("wording") if "wording" in marks else None
