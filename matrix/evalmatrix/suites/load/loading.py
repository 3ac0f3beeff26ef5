"""Finding suites and loading their cases, with every problem reported at once."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalmatrix.base.files import shown
from evalmatrix.errors import InputError
from evalmatrix.suites.case import Case
from evalmatrix.suites.load.building import SuiteBuilder
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.inheritance import written_cases
from evalmatrix.suites.load.tool_sources import RECORDED, ListTools
from evalmatrix.suites.schema.cases import CaseFile
from evalmatrix.yamlfiles.validation import Where, at

_CASE_KEYS = {field.alias or name for name, field in CaseFile.model_fields.items()}
_EXPECTATION = re.compile(r"expect\b|answer_(?:includes|excludes|matches)|(?:exact_)?calls$|forbidden$|same_as$")

SUFFIXES = (".yaml", ".yml", ".json")
ROW_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_NO_SUITE = re.compile(r"\.|__|(node_modules|package(-lock)?\.json|pnpm-lock\.yaml|[tj]sconfig\.json)$")


def _first_line(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(65536)
    except OSError as error:
        raise InputError(f"{shown(path)}: cannot be read: {error.strerror}") from None
    text = start.replace(b"\0", b"").decode("ascii", "ignore")  # keys are ASCII, in whatever encoding
    lines = re.sub(r'\A"?sep=.', "", text).lstrip('"\r\n ').splitlines()
    return lines[0] if lines else ""


def _headings(line: str) -> list[str]:
    is_json = line.startswith("{")
    if is_json:
        return re.findall(r'"(\w+)"\s*:', line)
    return re.split(r"[,;\t]", line)


def _as_key(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip('" ').lower())


def holds_cases(path: Path) -> bool:
    """Whether a data file looks like cases: its first row names an expectation, or the user's input and case keys."""
    line = _first_line(path)
    names = set(map(_as_key, _headings(line))) - {""}
    if any(_EXPECTATION.match(name) for name in names):
        return True
    return bool(names & {"user", "turns", "user_goal"}) and names <= _CASE_KEYS


def from_root(path: Path, root: Path) -> str:
    """A suite's name in stored runs and baselines, the same on every machine."""
    return Path(os.path.relpath(path.resolve(), root.resolve())).as_posix()


def _unreadable(error: OSError) -> None:
    raise InputError(f"{shown(Path(error.filename))}: cannot be read: {error.strerror}")


def _may_hold_suites(folder: Path) -> bool:
    """Whether to search a folder for suites. An agent beside its suite may have folders of installed packages."""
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
        below[:] = _unseen_folders(Path(folder), below, seen)
        for name in sorted(names):
            found = Path(folder, name)
            is_readable = found.suffix.lower() in SUFFIXES + ROW_SUFFIXES
            if is_readable and not _NO_SUITE.match(name) and not found.stem.endswith(RECORDED):
                yield found.resolve()


def _unseen_folders(parent: Path, names: Sequence[str], seen: set[Path]) -> list[str]:
    """Returns the folders not yet visited, and adds them to `seen`, so that a link cannot cause a loop."""
    unseen = []
    for name in sorted(names):
        real = (parent / name).resolve()
        if real not in seen and _may_hold_suites(parent / name):
            seen.add(real)
            unseen.append(name)
    return unseen


def _in_file_order(problem: str) -> tuple[str, int]:
    place = re.match(r"(.*?):(\d+)", problem)
    if place is None:
        return problem, 0
    return place[1], int(place[2])


class _Loader:
    def __init__(self, files: Files) -> None:
        self.cases: list[Case] = []
        self._files = files
        self._places: dict[str, Where] = {}  # by case id
        self._if_unused: dict[Path, list[str]] = {}  # what is wrong with a file, unless some suite refers to it

    def load(self, path: Path) -> None:
        if path.suffix.lower() in ROW_SUFFIXES:
            if holds_cases(path):
                self._if_unused[path] = [f"{shown(path)}:1: no suite reads these cases; name the file in `cases_from`"]
            return
        problems = self._files.problems
        before = len(problems)
        chain = []
        with self._files.collecting(at(shown(path))):
            chain = self._files.chain(path)
        if chain and (chain[-1].content.cases or chain[-1].content.cases_from):
            self._build(chain)
            return
        # If a suite uses this file, its problems are reported through that suite.
        unused = f"{shown(path)}:1: has no `cases`, and no suite includes it; add some, or move it"
        self._if_unused[path] = problems[before:] or [unused]
        del problems[before:]

    def _build(self, chain: Sequence[SourceFile]) -> None:
        builder = SuiteBuilder(self._files, chain, from_root(chain[-1].path, self._files.root))
        written = list(written_cases(self._files, chain))
        by_id = {each.case.id: each.case for each in written}
        for each in written:
            first = self._places.setdefault(each.case.id, each.where)
            if first is not each.where:
                twice = f'the id "{each.case.id}" is also at {first(("id",))}; rename one'
                self._files.problems.append(f"{each.where(('id',))}: {twice}")
            self.cases.append(builder.case(each, by_id))

    def problems(self) -> list[str]:
        found = list(self._files.problems)
        for path, problems in self._if_unused.items():
            if path not in self._files.referenced:
                found += problems
        return sorted(found, key=_in_file_order)


def load_cases(paths: Sequence[Path], root: Path, list_tools: ListTools | None = None) -> list[Case]:
    """Every case under `paths`, in order. Raises `InputError`."""
    found: list[Path] = []
    for path in paths:
        found += files_under(path)
    loader = _Loader(Files(root, list_tools))
    for path in dict.fromkeys(found):
        loader.load(path)
    problems = loader.problems()
    if problems:
        raise InputError(*problems)
    if not loader.cases:
        named = ", ".join(map(shown, paths))
        raise InputError(f"{named}: holds no cases; add a suite, or make one with `evalmatrix init`")
    return loader.cases
