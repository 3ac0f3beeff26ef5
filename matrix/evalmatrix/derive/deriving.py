"""Writing each suite's NAME.derived.yaml, and saying what it holds and what it would cost to run."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from evalmatrix.audit import DERIVED_SUFFIX
from evalmatrix.audit.tool_effects import is_unmarked
from evalmatrix.base.files import read_text, replace_file, shown
from evalmatrix.base.jsonvalue import JsonObject, fingerprint
from evalmatrix.base.text import listed, plural
from evalmatrix.derive.classes import NO_WRITE, has_writes, twin_classes
from evalmatrix.derive.good_run import OriginalCase
from evalmatrix.derive.originals import find_originals
from evalmatrix.derive.selection import TwinSelection, TwinValidator, most_varied_first
from evalmatrix.errors import InputError
from evalmatrix.providers.config import resolve_targets
from evalmatrix.run.estimate import estimate
from evalmatrix.run.plan import make_plan
from evalmatrix.run.project import Project
from evalmatrix.run.reference_states import with_states
from evalmatrix.store.records import Selection
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.load.building import SuiteBuilder
from evalmatrix.suites.load.files import Files
from evalmatrix.suites.load.inheritance import written_cases
from evalmatrix.suites.load.loading import files_under, from_root, load_cases
from evalmatrix.yamlfiles.writing import to_yaml

EXAMPLE_TARGET = "openai:gpt-4.1-mini"

_HEADING = """\
From `evalmatrix derive`: twins of the ordinary cases in {name}.
Each holds only what differs from the case that it extends. A file that you edit is never written over."""
_CHECKSUM = re.compile(r"# checksum: (\w+)\n")


def priced_targets(project: Project, named: Sequence[str]) -> list[str]:
    """Returns the targets to price: those named, else the project's, else an example. Raises `InputError`."""
    names = list(named or project.settings.targets or [EXAMPLE_TARGET])
    resolve_targets(names, project.root)
    return names


def cost_lines(project: Project, paths: Sequence[Path], twins: Sequence[Case], targets: Sequence[str]) -> Iterator[str]:
    selection = Selection(paths=tuple(map(str, paths)))
    plan = make_plan(twins, selection, {"targets": targets, "trials": project.settings.trials}, project.root)
    for name, (low, high) in estimate(plan, plan.manifest.trials, {}).items():
        cost = "at an unknown cost"
        if low.cost is not None and high.cost is not None:
            cost = f"${low.cost:,.2f} to ${high.cost:,.2f}"
        if plan.targets[name].simulated:
            cost += " (simulated, so nominal)"
        yield f"A run of the twins on {name}: {low.trials:,} trials, {low.calls:,} model calls or more, {cost}."


class Derived(NamedTuple):
    twins: list[JsonObject]
    notes: list[str]


def _derived_path(source: Path) -> Path:
    return source.with_name(source.stem + DERIVED_SUFFIX)


def _is_edited(path: Path) -> bool:
    text = read_text(path)
    checksum = _CHECKSUM.match(text)
    return checksum is None or checksum[1] != fingerprint(text[checksum.end() :].split())


def _content(source: Path, twins: list[JsonObject]) -> bytes:
    suite = {"include": source.name, "cases": twins}
    text = to_yaml(suite, _HEADING.format(name=source.name)).decode()
    return f"# checksum: {fingerprint(text.split())}\n{text}".encode()


def _effect_notes(originals: Sequence[OriginalCase]) -> Iterator[str]:
    if not has_writes(originals):
        yield f"  As {NO_WRITE}, no twin forbids a write."
    tools: dict[str, Tool] = {}
    for original in originals:
        tools |= original.case.offer.tools
    if unmarked := [name for name, tool in tools.items() if is_unmarked(tool) and not tool.is_way_out]:
        yield f"  These count as reads; mark any that is not `effect: write`, and derive again: {listed(unmarked)}"
    if has_writes(originals) and not any(tool.is_way_out for tool in tools.values()):
        yield "  If a write tool passes trouble on to a person, mark it `way_out: true`, so that twins allow it."
    if has_writes(originals) and not any(tool.rules.idempotent for tool in tools.values()):
        yield "  Repeating a write after a timeout is a violation. If a repeat is harmless, mark it `idempotent: true`."


def _derive(source: Path, root: Path, run: StoredRun | None, per_class: int) -> Derived:
    files = Files(root)
    chain = files.chain(source)
    builder = SuiteBuilder(files, chain, from_root(_derived_path(source), root))  # the audit knows twins by it
    written = list(written_cases(files, chain))
    by_id = {each.case.id: each.case for each in written}
    built = with_states([builder.case(each, by_id) for each in written])
    cases = [(case, each.keys) for case, each in zip(built, written, strict=True)]
    originals, left_out = find_originals(cases, run)
    notes = [f"  Left out {listed(ids, 3)}: {why}" for why, ids in left_out.items()]
    if not originals:
        return Derived([], notes)

    twins: list[JsonObject] = []
    counts = []
    validator = TwinValidator(files, builder, {each.case.id: each for each in written})
    ordered = most_varied_first(originals)
    for twin_class in twin_classes(originals):
        choice = TwinSelection(twin_class, validator, per_class)
        choice.make(ordered)
        twins += choice.twins
        outcome = str(len(choice.twins)) if choice.twins else f"none: {choice.why_none}"
        counts.append(f"  {twin_class.name:<14} {outcome}")
    return Derived(twins, [*counts, *notes, *_effect_notes(originals)])


def _write(path: Path, content: bytes, root: Path) -> list[Case]:
    """Writes and loads the derived file, restoring the old one if the new one does not load."""
    before = path.read_bytes() if path.exists() else None
    replace_file(path, content)
    try:
        return load_cases([path], root)
    except InputError as error:
        if before is None:
            path.unlink()
        else:
            replace_file(path, before)
        raise InputError(*error.problems, f"{shown(path)}: the twins were refused, and nothing was written") from None


def _sources(project: Project, suites: Sequence[str]) -> list[Path]:
    """Returns the suites with ordinary cases. Derived files are not loaded, as a change may have broken them."""
    own = []
    for path in project.suite_paths(suites):
        for file in files_under(path):
            if not file.name.endswith(DERIVED_SUFFIX):
                own.append(file)
    if not own:
        raise InputError(f"{listed(map(shown, project.suite_paths(suites)))}: holds no suite to derive from")
    names = {case.suite.name: None for case in project.cases(own) if case.kind == "ordinary"}
    if not names:
        raise InputError("no case is of the class ordinary; twins are derived only from those")
    return [(project.root / name).resolve() for name in names]


def derive(
    project: Project, suites: Sequence[str], run_name: str | None, per_class: int, targets: Sequence[str]
) -> Iterator[str]:
    """Derives twins and yields lines to print.

    Raises `InputError` at the end if a derived file has edits, if two suites would share one, or if no twin was made.
    """
    run = None if run_name is None else project.store.open(run_name)
    targets = priced_targets(project, targets)
    paths: list[Path] = []
    twins: list[Case] = []
    problems = []
    for source in _sources(project, suites):
        path = _derived_path(source)
        if path in paths:
            problems.append(f"{shown(source)}: its twins would replace another suite's in {path.name}; rename it")
            continue
        if path.exists() and _is_edited(path):
            problems.append(f"{shown(path)}: has your edits, and is left as it is; delete it to derive it again")
            continue
        derived = _derive(source, project.root, run, per_class)
        if derived.twins:
            paths.append(path)
            twins += _write(path, _content(source, derived.twins), project.root)
            yield f"{shown(path)}: {plural(len(derived.twins), 'twin')}"
        else:
            yield f"{shown(source)}: no twins"
            if path.exists():
                yield f"  {path.name} still holds earlier ones, which may be out of date; delete it if they are."
        yield from derived.notes
    if twins:
        yield from cost_lines(project, paths, twins, targets)
    if problems or not twins:
        raise InputError(*problems or ["nothing could be derived"])
