"""Finding suites and loading their cases, with every problem reported at once."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalmatrix.base.files import shown
from evalmatrix.errors import InputError
from evalmatrix.suites.case import Case
from evalmatrix.suites.load.building import SuiteBuilder
from evalmatrix.suites.load.files import RECORDED, Files, ListTools
from evalmatrix.suites.load.inheritance import written_cases
from evalmatrix.suites.load.strays import holds_cases
from evalmatrix.yamlfiles.validation import Where, at

SUFFIXES = (".yaml", ".yml", ".json")
ROW_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_NO_SUITE = re.compile(r"\.|__|(node_modules|package(-lock)?\.json|pnpm-lock\.yaml|[tj]sconfig\.json)$")


def from_root(path: Path, root: Path) -> str:
    """A suite's name in stored runs and baselines, the same on every machine."""
    return Path(os.path.relpath(path.resolve(), root.resolve())).as_posix()


def _unreadable(error: OSError) -> None:
    raise InputError(f"{shown(Path(error.filename))}: cannot be read: {error.strerror}")


def _may_hold_suites(folder: Path) -> bool:
    """An agent that stands beside its suite brings its packages with it."""
    return not _NO_SUITE.match(folder.name) and not (folder / "pyvenv.cfg").exists()


def files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path.resolve()
        return
    if not path.is_dir():
        raise InputError(
            f"{shown(path)}: no such file or folder; name a suite, or make a project with `evalmatrix init`"
        )
    seen = {path.resolve()}
    for folder, below, names in os.walk(path, onerror=_unreadable, followlinks=True):
        fresh = {Path(folder, name).resolve(): name for name in sorted(below) if _may_hold_suites(Path(folder, name))}
        below[:] = [name for real, name in fresh.items() if real not in seen]
        seen.update(fresh)
        for found in (Path(folder, name) for name in sorted(names) if not _NO_SUITE.match(name)):
            if found.suffix.lower() in SUFFIXES + ROW_SUFFIXES and not found.stem.endswith(RECORDED):
                yield found.resolve()


def _in_file_order(problem: str) -> tuple[str, int]:
    place = re.match(r"(.*?):(\d+)", problem)
    return (place[1], int(place[2])) if place else (problem, 0)


def load_cases(paths: Sequence[Path], root: Path, list_tools: ListTools | None = None) -> list[Case]:
    """Every case under `paths`, in order. Raises `InputError`."""
    files = Files(root, list_tools)
    cases: list[Case] = []
    seen: dict[str, Where] = {}
    caseless: dict[Path, list[str]] = {}
    for path in dict.fromkeys(found for each in paths for found in files_under(each)):
        if path.suffix.lower() in ROW_SUFFIXES:
            if holds_cases(path):
                caseless[path] = [f"{shown(path)}:1: no suite reads these cases; name the file in `cases_from`"]
            continue
        before = len(files.problems)
        chain = []
        with files.collecting(at(shown(path))):
            chain = files.chain(path)
        if not chain or not (chain[-1].content.cases or chain[-1].content.cases_from):
            caseless[path] = files.problems[before:]
            del files.problems[before:]
            continue
        builder = SuiteBuilder(files, chain, from_root(path, root))
        written = list(written_cases(files, chain))
        twins = {each.case.id: each.case for each in written}
        for each in written:
            if (first := seen.setdefault(each.case.id, each.where)) is not each.where:
                files.problems.append(
                    f'{each.where(("id",))}: the id "{each.case.id}" is also at {first(("id",))}; rename one'
                )
            cases.append(builder.case(each, twins))
    # A file without cases is fine where a suite uses it, and its problems were then reported through that suite.
    for path, problems in caseless.items():
        if path not in files.referenced:
            files.problems += problems or [
                f"{shown(path)}:1: has no `cases`, and no suite includes it; add some, or move it"
            ]
    if files.problems:
        raise InputError(*sorted(files.problems, key=_in_file_order))
    if not cases:
        raise InputError(
            f"{', '.join(map(shown, paths))}: holds no cases; add a suite, or make one with `evalmatrix init`"
        )
    return cases
