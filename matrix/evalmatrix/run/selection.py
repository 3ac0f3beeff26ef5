"""Selects cases by filter and shard. A filter that selects nothing is an error, never an empty pass."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from evalmatrix.base.text import listed, plural, suggest
from evalmatrix.errors import InputError
from evalmatrix.run.options import RunOptions
from evalmatrix.store.records import Selection
from evalmatrix.suites.case import Case
from evalmatrix.suites.load.loading import from_root
from evalmatrix.suites.schema.classes import class_named


def selection_of(paths: Sequence[Path], options: RunOptions, root: Path) -> Selection:
    try:
        classes = tuple(map(class_named, options.get("classes", ())))
    except ValueError as error:
        raise InputError(f"--class: {error}") from None
    return Selection(
        paths=tuple(from_root(path, root) for path in paths),
        classes=classes,
        cases=tuple(options.get("cases", ())),
        tags=tuple(options.get("tags", ())),
    )


def select(cases: Sequence[Case], selection: Selection) -> list[Case]:
    ids = dict.fromkeys(case.id for case in cases)
    problems = list(_unknown_groups(cases, selection))
    named: set[str] = set()
    for wanted in selection.cases:
        found = _matching(wanted, ids)
        named.update(found)
        if not found:
            problems.append(f'--case: no case matches "{wanted}"; {suggest(wanted, ids)}')
    if problems:
        raise InputError(*problems)
    chosen = [case for case in cases if _passes(case, selection, named)]
    if not chosen:
        raise InputError("no case passes all of --class, --case and --tag together; drop one of them")
    return chosen


def _matching(wanted: str, ids: Collection[str]) -> list[str]:
    """Returns the ids that match a glob. An exact id is taken as it is, even if it looks like a glob."""
    if wanted in ids:
        return [wanted]
    return [each for each in ids if fnmatchcase(each, wanted)]


def _unknown_groups(cases: Sequence[Case], selection: Selection) -> Iterator[str]:
    kinds: dict[str, None] = {}
    tags: set[str] = set()
    for case in cases:
        kinds[case.kind] = None
        tags.update(case.tags)
    for kind in selection.classes:
        if kind not in kinds:
            yield f"--class: no case is of class {kind}; choose from {listed(kinds)}"
    for tag in selection.tags:
        if tag not in tags:
            yield f'--tag: no case has the tag "{tag}"; {suggest(tag, sorted(tags))}'


def _passes(case: Case, selection: Selection, named: set[str]) -> bool:
    if selection.cases and case.id not in named:
        return False
    if selection.classes and case.kind not in selection.classes:
        return False
    return not selection.tags or not set(selection.tags).isdisjoint(case.tags)


def shard_of(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Every `count`th case, so that each shard gets its share of every suite and class."""
    if not 1 <= index <= count:
        raise InputError(f"--shard {index}/{count}: shards count from 1 to {count}")
    if count > len(cases):
        raise InputError(f"--shard {index}/{count}: there are only {plural(len(cases), 'case')}; use fewer shards")
    return list(cases[index - 1 :: count])
