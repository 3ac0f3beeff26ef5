"""Writing a draft suite, and making sure that it says what the logs said."""

import re
from collections.abc import Iterator
from pathlib import Path

from evalmatrix import checks
from evalmatrix.base.files import replace_file, shown
from evalmatrix.base.jsonvalue import JsonObject, plain
from evalmatrix.base.text import listed, plural
from evalmatrix.errors import InputError
from evalmatrix.importing.draft import Draft
from evalmatrix.importing.logs import Log, read_logs
from evalmatrix.run.project import Project
from evalmatrix.run.scripted import Script, played, refuse_uncaught
from evalmatrix.store.redaction import MakeRedactor, structured
from evalmatrix.suites.load.building import SuiteBuilder
from evalmatrix.suites.load.files import Files
from evalmatrix.suites.load.loading import from_root, load_cases
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.yamlfiles.reading import parse_yaml
from evalmatrix.yamlfiles.validation import at, validate_value
from evalmatrix.yamlfiles.writing import to_yaml

_GOOD = """\
A draft from `evalmatrix import`. Each reference is a logged conversation, good or not, and each `expect` only says
what happened in it. Keep what matters, add what the answer must say, and mark write tools `effect: write`."""
_BAD = """\
A draft from `evalmatrix import --bad`. Each bad_run is a conversation that went wrong. Say in `expect` what should
have happened, and add fixtures for the calls that a good run would make."""


def _redact(log: Log, make: MakeRedactor) -> None:
    redactor = make(plain(list(structured(log.messages))))
    log.system, log.messages = redactor.text(log.system), [redactor.record(message) for message in log.messages]


def _schemas_in(path: Path, root: Path) -> dict[str, JsonObject]:
    files = Files(root)
    builder = SuiteBuilder(files, files.chain(path.resolve()), "")
    if files.problems:
        raise InputError(*files.problems)
    return {name: tool.spec.parameters for name, tool in builder.suite.tools.items()}


def _expectations(text: str) -> JsonObject:
    value, problems = parse_yaml(text, "--expect")
    if problems:
        raise InputError(*problems)
    written = validate_value(Expect, value, at("--expect"))
    # The texts as they were typed, so that 49.90 does not become 49.9 in the file.
    texts = {
        "answer_includes": [each[0] if len(each) == 1 else {"one_of": each} for each in written.answer_includes],
        "answer_excludes": written.answer_excludes,
    }
    return {key: texts.get(key, item) for key, item in value.items()}


def import_logs(
    project: Project, file: Path, name: str | None, include: Path | None, bad: bool, expect: str | None
) -> Iterator[str]:
    """Write the draft, and say what it holds. Nothing is written if it would not load."""
    name = re.sub(r"[^\w-]+", "-", name or file.stem).strip("-_") or "imported"
    path = project.root / "suites" / f"{name}.yaml"
    if path.exists():
        raise InputError(f"{shown(path)}: exists already, and may hold your edits; choose another with --name")
    logs, expected = read_logs(file), _expectations(expect) if expect else None
    if make := project.redactor():
        for log in logs:
            _redact(log, make)
    draft = Draft(logs, _schemas_in(include, project.root) if include else None)
    suite = ({"include": from_root(include, path.parent)} if include else {}) | draft.suite(name, bad, expected)
    if not suite["cases"]:
        raise InputError(f"{shown(file)}: no conversation in it has a reply to a user")
    path.parent.mkdir(exist_ok=True)
    replace_file(path, to_yaml(suite, _BAD if bad else _GOOD))
    try:
        cases = load_cases([path], project.root)
        if bad and expected:
            refuse_uncaught(cases)
    except InputError as error:
        path.unlink()
        raise InputError(*error.problems, f"{shown(file)}: the draft was refused, and nothing was written") from None
    yield f"{shown(path)}: {plural(len(cases), 'case')} with {plural(draft.calls, 'tool call')}"
    yield from (f"Left out {plural(count, 'time')}: {what}" for what, count in draft.dropped.most_common() if count)
    if draft.inferred:
        yield f"Schemas inferred from the calls, without descriptions: {listed(draft.inferred)}"
    if not include and not any(log.system for log in logs):
        yield "The logs hold no system prompt. Add one, or import with --include to use a suite's prompt and tools."
    if bad and not expected:
        yield "Next, write in `expect` what went wrong. The suite is refused until an expectation fails each bad_run."
    failing = [
        case.id
        for case in cases
        if case.reference and checks.verdict(checks.problems(case, played(case, Script(case.reference)))) == "fail"
    ]
    if failing:
        yield f"The logged run does not pass in {listed(failing)}; `evalmatrix audit {shown(path)}` says why."
