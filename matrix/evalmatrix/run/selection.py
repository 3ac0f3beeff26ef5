"""Choosing cases. A filter that selects nothing is an error, never an empty pass."""

from collections.abc import Sequence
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
    kinds, tags = dict.fromkeys(case.kind for case in cases), {tag for case in cases for tag in case.tags}
    problems = [
        f"--class: no case is of class {kind}; choose from {listed(kinds)}"
        for kind in selection.classes
        if kind not in kinds
    ]
    problems += [
        f'--tag: no case has the tag "{tag}"; {suggest(tag, sorted(tags))}' for tag in selection.tags if tag not in tags
    ]
    named: set[str] = set()
    for wanted in selection.cases:
        found = [wanted] if wanted in ids else [each for each in ids if fnmatchcase(each, wanted)]
        named.update(found)
        if not found:
            problems.append(f'--case: no case matches "{wanted}"; {suggest(wanted, ids)}')
    chosen = [
        case
        for case in cases
        if not selection.cases or case.id in named
        if not selection.classes or case.kind in selection.classes
        if not selection.tags or any(tag in case.tags for tag in selection.tags)
    ]
    if problems or not chosen:
        raise InputError(*problems or ["no case passes all of --class, --case and --tag together; drop one of them"])
    return chosen


def shard_of(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Every `count`th case, so that each shard gets its share of every suite and class."""
    if not 1 <= index <= count:
        raise InputError(f"--shard {index}/{count}: shards count from 1 to {count}")
    if count > len(cases):
        raise InputError(f"--shard {index}/{count}: there are only {plural(len(cases), 'case')}; use fewer shards")
    return list(cases[index - 1 :: count])
