"""Writes a draft suite, and checks that it agrees with the logs."""

import re
import sqlite3
from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from evalmatrix import checks
from evalmatrix.base.files import replace_file, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.base.text import clip, listed, plural
from evalmatrix.errors import InputError, StorageError
from evalmatrix.importing import promptfoo
from evalmatrix.importing.draft import CaseForm, Conversation, Draft, Included
from evalmatrix.importing.effects import ask_which_write
from evalmatrix.importing.grouping import Group, Grouping, Sample, SampleLimits
from evalmatrix.importing.logs import Log
from evalmatrix.importing.reading import ReasonCounts, read_logs
from evalmatrix.importing.records import log_files
from evalmatrix.importing.turns import turns_of
from evalmatrix.importing.values import UnreadableLog
from evalmatrix.run.project import Project
from evalmatrix.run.scripted import played_moves, refuse_uncaught
from evalmatrix.store.redaction import MakeRedactor, structured
from evalmatrix.suites.case import Case
from evalmatrix.suites.drafting import calls_in
from evalmatrix.suites.load.agents import agent_blocks
from evalmatrix.suites.load.building import SuiteBuilder
from evalmatrix.suites.load.files import Files
from evalmatrix.suites.load.loading import from_root, load_cases
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.yamlfiles.reading import parse_yaml
from evalmatrix.yamlfiles.validation import at, validate_value
from evalmatrix.yamlfiles.writing import to_yaml

GROUPS_SHOWN = 5

_GOOD = """\
A draft from `evalmatrix import`. Each case asks for what a logged conversation achieved, so delete any that went
wrong. Check each tool's `guessed_effect`: write if it changes something, else read. The cases follow what it says."""
_BAD = """\
A draft from `evalmatrix import --bad`. Each bad_run is a conversation that went wrong. Say in `expect` what should
have happened, and add fixtures for the calls that a good run would make."""
_PROMPTFOO = """\
A draft from `evalmatrix import`, of a promptfoo config's tests. Give the tools their fixtures, and give a case a
`reference` to audit it or to run it on the simulator."""


class Options(NamedTuple):
    name: str | None
    include: Path | None
    bad: bool
    expect: str | None
    last_turn: bool
    limits: SampleLimits


def _redact(log: Log, make: MakeRedactor) -> None:
    redactor = make(plain(list(structured(log.messages))))
    log.system = redactor.text(log.system)
    log.messages = [redactor.record(message) for message in log.messages]


def _included(path: Path, root: Path) -> Included:
    files = Files(root)
    chain = files.chain(path.resolve())
    builder = SuiteBuilder(files, chain, "")
    if files.problems:
        raise InputError(*files.problems)
    return Included(builder.suite.tools, agent_blocks(chain), builder.settings)


def _written_wordings(wordings: tuple[str, ...]) -> Json:
    if len(wordings) == 1:
        return wordings[0]
    return {"one_of": wordings}


def _expectations(text: str) -> JsonObject:
    """Parses `--expect`, keeping values as typed, so that 49.90 does not become 49.9 in the file."""
    value, problems = parse_yaml(text, "--expect")
    if problems:
        raise InputError(*problems)
    written = validate_value(Expect, value, at("--expect"))
    expect = dict(value)
    for key in ("answer_includes", "says"):
        if key in expect:
            expect[key] = list(map(_written_wordings, getattr(written, key)))
    if "answer_excludes" in expect:
        expect["answer_excludes"] = written.answer_excludes
    return expect


def _select(files: Sequence[Path], options: Options, skipped: ReasonCounts, dropped: ReasonCounts) -> Sample:
    with closing(sqlite3.connect("")) as database:  # a temporary file, which only this process can open
        grouping = Grouping(database, options.limits)
        for log in read_logs(files, database, skipped):
            try:
                grouping.add(log, [call.name for call in calls_in(turns_of(log))])
            except UnreadableLog as error:
                skipped.add(str(error), log.place)
            for what in log.dropped:
                dropped.add(what, log.place)
        return grouping.selection()


def _share(count: int, total: int) -> str:
    """Formats a share, rounded down so that 100% means all."""
    tenths = 1000 * count // total
    return f"{tenths / 10:g}%" if tenths else "under 0.1%"


def _sequence(group: Group) -> str:
    return clip(", ".join(group.tools), 100) or "no tool"


def _conversations(selection: Sample, redactor: MakeRedactor | None) -> Iterator[Conversation]:
    for log, group in selection.logs:
        if redactor:
            _redact(log, redactor)
        description = ""
        if len(selection.logs) < selection.conversations:
            share = _share(group.size, selection.conversations)
            description = f"Stands for {plural(group.size, 'conversation')} with the same calls ({share} of all)."
        yield Conversation(log, turns_of(log), description)


def _coverage(selection: Sample) -> Iterator[str]:
    total = selection.conversations
    if len(selection.logs) == total:
        return
    covered = sum(group.size for group in selection.groups)
    yield (
        f"Kept {len(selection.logs):,} of {total:,} conversations, from {len(selection.groups):,} of "
        f"{plural(selection.sequences, 'tool sequence')}. They cover {_share(covered, total)} of the traffic:"
    )
    for group in selection.groups[:GROUPS_SHOWN]:
        yield f"  {_share(group.size, total):>10}  {_sequence(group)}"
    if len(selection.groups) > GROUPS_SHOWN:
        yield f"  {'':>10}  and {len(selection.groups) - GROUPS_SHOWN:,} more"
    yield "--groups and --per-group keep more, and --all keeps every conversation."


def _write(path: Path, content: bytes, root: Path, *, must_catch: bool = False) -> list[Case]:
    """Writes and loads the draft. Removes it if it does not load or, with `must_catch`, if a `bad_run` is uncaught."""
    path.parent.mkdir(exist_ok=True)
    replace_file(path, content)
    try:
        cases = load_cases([path], root)
        if must_catch:
            refuse_uncaught(cases)
    except InputError as error:
        path.unlink()
        raise InputError(*error.problems, f"{shown(path)}: the draft was refused, and nothing was written") from None
    return cases


def _failing(cases: Sequence[Case]) -> Iterator[str]:
    for case in cases:
        if case.reference and checks.verdict(checks.problems(case, played_moves(case, case.reference))) == "fail":
            yield case.id


def _unknown_to_the_agent(cases: Sequence[Case], included: Container[str]) -> Iterator[str]:
    """Warns of logged tools that the included agent lacks. A draft can add tools only to the built-in loop."""
    unknown: set[str] = set()
    for case in cases:
        if case.agent:
            unknown.update(
                name for name in case.offer.tools if name not in included and not case.agent.rules.runs(name)
            )
    if unknown:
        yield f"Not among the tools of the included suite: {listed(sorted(unknown))}"
        yield "Cases that call them fail unless its agent has them. For another agent's logs, leave out --include."


def _advice(draft: Draft, selection: Sample, options: Options) -> Iterator[str]:
    if draft.redefined:
        yield f"Defined in more than one way, of which the first is kept: {listed(sorted(draft.redefined))}"
    if draft.inferred:
        yield f"Schemas inferred from the calls, without descriptions: {listed(draft.inferred)}"
    if unseen := sum(not log.shows_calls for log, _ in selection.logs):
        yield f"No write is expected or ruled out in {plural(unseen, 'log')}, which may not show every call."
    if not options.include and not any(log.system for log, _ in selection.logs):
        yield "The logs hold no system prompt. Add one, or import with --include to use a suite's prompt and tools."
    if options.bad and not options.expect:
        yield "Next, write in `expect` what went wrong. The suite is refused until an expectation fails each bad_run."
    yield from ask_which_write(draft.new_guesses())


def _import_logs(project: Project, sources: Sequence[Path], path: Path, options: Options) -> Iterator[str]:
    form = CaseForm(options.bad, options.last_turn, _expectations(options.expect) if options.expect else None)
    included = _included(options.include, project.root) if options.include else None
    files = []
    for source in sources:
        files += log_files(source)
    skipped, dropped = ReasonCounts(), ReasonCounts()
    try:
        selection = _select(files, options, skipped, dropped)
    except sqlite3.OperationalError as error:
        raise StorageError(f"the temporary file for the logs cannot be written: {error}; check TMPDIR") from None
    if not selection.logs:
        problems = [f"{place}: {plural(count, 'log')} cannot be imported: {why}" for why, count, place in skipped]
        raise InputError(*problems or [f"{shown(sources[0])}: holds no conversation"])
    draft = Draft(list(_conversations(selection, project.redactor())), included, form)
    suite = _including(options, path) | draft.suite(path.stem)
    content = to_yaml(suite, _BAD if options.bad else _GOOD)
    cases = _write(path, content, project.root, must_catch=bool(form.bad and form.expect))

    yield f"{shown(path)}: {plural(len(cases), 'case')} with {plural(draft.calls, 'tool call')}"
    yield from _coverage(selection)
    for why, count, place in skipped:
        yield f"Skipped {plural(count, 'log')} (first at {place}): {why}"
    for what, count, _ in dropped:
        yield f"Left out {plural(count, 'time')}: {what}"
    if failing := list(_failing(cases)):
        yield f"The logged run does not pass in {listed(failing)}; `evalmatrix audit {shown(path)}` says why."
    yield from _unknown_to_the_agent(cases, included.tools if included else {})
    yield from _advice(draft, selection, options)


def _including(options: Options, path: Path) -> JsonObject:
    return {"include": from_root(options.include, path.parent)} if options.include else {}


def _import_promptfoo(project: Project, source: Path, path: Path, options: Options) -> Iterator[str]:
    if options.bad or options.expect or options.last_turn or options.limits != SampleLimits():
        raise InputError(f"{shown(source)}: a promptfoo config takes only --name and --include")
    tools = _included(options.include, project.root).tools if options.include else {}
    included = {name: tool.spec.parameters for name, tool in tools.items()}
    suite, notes = promptfoo.convert(source, path.stem, included)
    cases = _write(path, to_yaml(_including(options, path) | suite, _PROMPTFOO), project.root)
    yield f"{shown(path)}: {plural(len(cases), 'case')}"
    yield from notes


def _suite_name(source: Path, chosen: str | None) -> str:
    stem = Path((source.name or source.resolve().name).removesuffix(".gz")).stem
    return re.sub(r"[^\w-]+", "-", chosen or stem).strip("-_") or "imported"


def import_files(project: Project, sources: Sequence[Path], options: Options) -> Iterator[str]:
    """Writes the draft, and yields lines that say what it holds."""
    path = project.root / "suites" / f"{_suite_name(sources[0], options.name)}.yaml"
    if path.exists():
        raise InputError(f"{shown(path)}: exists already, and may hold your edits; choose another with --name")
    if len(sources) == 1 and promptfoo.is_config(sources[0]):
        return _import_promptfoo(project, sources[0], path, options)
    return _import_logs(project, sources, path, options)
