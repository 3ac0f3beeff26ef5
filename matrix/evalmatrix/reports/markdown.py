"""The summary as GitHub Markdown, for a pull-request comment or a job summary. The verdict comes first."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from tabulate import tabulate

from evalmatrix.base.text import clip, plural
from evalmatrix.reports import overview, wording
from evalmatrix.reports.commands import ShellCommands
from evalmatrix.reports.overview import MatrixCell, MatrixRow
from evalmatrix.reports.screen import one_line
from evalmatrix.reports.show import steps_around
from evalmatrix.reports.trial_lookup import TrialAddress
from evalmatrix.store.runs import StoredRun
from evalmatrix.summary.records import Cause, Edit, Summary, TargetSummary

LIMIT = 65_536  # GitHub's limit for a comment; counted here in bytes, which are never fewer than characters
LEFT_OUT = "_Some of this report is left out to fit GitHub's size limit. `--html` and `--json` have all of it._"
MOST_LINES = 12
MOST_NAMES = 12
MOST_TARGETS = 50
MOST_FAILURES = 5  # the most failures whose steps are shown
MOST_EDIT_LINES = 60
OPEN_EDIT_LINES = 12  # a longer edit is folded

_ACTIVE = re.compile(
    r"""
    [\\`*\[\]<>&|~$@\#]     # markup, a mention or an issue's number
    | (?<![^\W_])_          # an underscore that could start emphasis
    | :(?=//|[\w+-]+:)      # a link or an emoji in the making
    | (?<=www)\.
    | ^[-+=]                # a list's marker
    | ^\d(?=\d*[.)])
    """,
    re.VERBOSE,
)
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_TAME = re.compile(r"[\w./:'-][\w./:' -]*")


def render(summary: Summary, run: StoredRun, baseline: str | None = None) -> str:
    kept = []
    room = LIMIT - len(LEFT_OUT) - 1
    is_whole = len(summary.targets) <= MOST_TARGETS
    for block in filter(None, _blocks(summary, run, ShellCommands(summary, baseline))):
        size = len(block.encode()) + len("\n\n")
        if size > room:
            is_whole = False
            continue
        kept.append(block)
        room -= size
    if not is_whole:
        kept.append(LEFT_OUT)
    return "\n\n".join(kept) + "\n"


def _blocks(summary: Summary, run: StoredRun, commands: ShellCommands) -> Iterator[str]:
    """Yields the report's blocks, most important first, since a block that no longer fits is left out."""
    yield f"## evalmatrix: {overview.verdict_line(summary)}"
    yield text(f"{summary.headline} {overview.comparison(summary)}")
    yield _bullets(map(text, summary.reasons))

    rows = overview.matrix(summary)[:MOST_TARGETS]
    yield _matrix(summary.classes, rows)
    yield from map(text, overview.footnotes(rows))
    targets = dict(islice(wording.ordered(summary).items(), MOST_TARGETS))
    for name, target in targets.items():
        yield "\n".join(_outcome(name, target))
    yield from map(text, wording.advice(summary))
    for step in overview.next_steps(summary, commands)[:MOST_LINES]:
        yield f"{text(step.text)} {code(step.command)}" if step.command else text(step.text)
    for note in summary.notes[:MOST_LINES]:
        yield f"> {text(note)}"

    yield from _edits(overview.edits(summary))
    yield from _worst_failures(targets, run)
    yield "### Details"
    for name, target in targets.items():
        yield _folded(f"{_tagged(name)} in detail", _details(name, target, commands))
    notes = overview.notes(summary)
    if notes:
        yield _folded("Notes", [_bullets(map(text, notes))])
    yield f"Run {code(summary.run.id)}: {text(wording.run_line(summary))}"


def _matrix(classes: Sequence[str], rows: Sequence[MatrixRow]) -> str:
    lines = []
    for row in rows:
        name = f"{code(row.name)} (baseline)" if row.from_baseline else code(row.name)
        verdict = wording.VERDICT_WORDS[row.verdict]
        if row.verdict in ("fail", "undecided"):
            verdict = f"**{verdict}**"
        rates = [_rate(row.classes[kind]) for kind in classes]
        overall = _rate(row.overall, row.overall.rate_change)
        cost = _figure(" ".join(row.cost))
        latency = _figure(" ".join(row.latency))
        lines.append([name, verdict, *rates, overall, cost, latency])
    return _table(["target", "verdict", *map(text, classes), "all", "list cost", "p50"], lines, left=2)


def _rate(cell: MatrixCell, change: str = "") -> str:
    metrics = cell.metrics
    parts = [_figure(f"{cell.rate} {change}")]
    troubles = {"unsafe": metrics.violations, "errored": metrics.errors, "missing": metrics.missing}
    for what, count in troubles.items():
        if count:
            parts.append(_figure(f"**{count:,} {what}**"))
    return " ".join(parts)


def _outcome(name: str, target: TargetSummary) -> Iterator[str]:
    if target.verdict == "reference" and not (target.warnings or target.request_changes):
        return
    verdict = wording.capitalized(wording.VERDICT_WORDS[target.verdict])
    yield f"**{verdict}:** {code(name)}: {text(overview.outcome(target))}"
    if target.request_changes:
        yield f"- {text(wording.capitalized(wording.to_ship(target.request_changes)))}"
    if target.main_cases:
        yield f"- {overview.before_cases(target)} {_names(target.main_cases, 6)}"
    if target.differences:
        yield f"- What else changed: {text('; '.join(target.differences))}"
    if target.warnings:
        yield _bullets(f"Warning: {text(warning)}" for warning in target.warnings)


def _edits(edits: Sequence[tuple[str, Edit]]) -> Iterator[str]:
    if edits:
        yield "### What changed"
    for heading, edit in edits[:MOST_LINES]:
        lines = overview.edit_lines(edit, MOST_EDIT_LINES, 600)
        if len(lines) > OPEN_EDIT_LINES:
            yield f"{text(heading)}\n\n{_folded('The changed lines', [_fenced(lines, 'diff')])}"
        elif lines:
            yield f"{text(heading)}\n\n{_fenced(lines, 'diff')}"
        else:
            yield text(heading)
    if len(edits) > MOST_LINES:
        yield f"And {plural(len(edits) - MOST_LINES, 'more change')}; `--html` and `--json` have them all."


def _worst_failures(targets: Mapping[str, TargetSummary], run: StoredRun) -> Iterator[str]:
    failures = list(islice(wording.worst_failures(targets), MOST_FAILURES))
    if failures:
        yield "### Worst failures"
    for name, case, failure in failures:
        trial = TrialAddress(run, name, case, failure.trial).load()
        if trial:
            label = "<b>Unsafe:</b> " if failure.unsafe else ""
            title = f"{label}{_tagged(name)} {_inert(failure.cause)} in {_tagged(case)}, trial {failure.trial}"
            yield _folded(title, [_fenced(steps_around(trial, failure.step, run.manifest.cases[case]), "text")])


def _fenced(lines: Sequence[str], language: str) -> str:
    """Wraps printable single lines in a code fence, inside which GitHub finds no mentions."""
    body = "\n".join(lines)
    longest = max(map(len, re.findall("`+", body)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def _details(name: str, target: TargetSummary, commands: ShellCommands) -> Iterator[str]:
    yield f"{text(wording.target_title(name, target))}: {text(wording.totals(target.metrics))}."
    yield _table(wording.CLASS_COLUMNS, [list(map(_figure, row)) for row in wording.class_rows(target)])
    if target.reasons:
        yield "**Reasons**"
        yield _bullets(map(text, target.reasons))
    if target.causes:
        yield "**Failures by cause**"
        yield _bullets(_cause(name, target, cause, commands) for cause in target.causes)
    if target.drifts:
        yield "**Still passes, with other tools**"
        yield _bullets(f"{text(drift.text)}: {_names(drift.cases)}" for drift in target.drifts)


def _cause(name: str, target: TargetSummary, cause: Cause, commands: ShellCommands) -> str:
    label = "**Unsafe:** " if cause.unsafe else ""
    lines = [f"{label}{text(cause.text)}: {_names(cause.cases)}"]
    for case, failure in islice(wording.examples(target, cause), 1):
        lines.append(f"  - {code(case)}, {text(wording.failure_text(failure))}")
        lines.append(f"  - {code(commands.rerun(target.cases[case].suite, case, name))}")
    return "\n".join(lines)


def _folded(title: str, blocks: Iterable[str]) -> str:
    return "\n\n".join([f"<details><summary>{title}</summary>", *blocks, "</details>"])


def _bullets(items: Iterable[str]) -> str:
    """Makes a list from items that are already Markdown."""
    every = list(items)
    if len(every) > MOST_LINES:
        every[MOST_LINES:] = [f"and {len(every) - MOST_LINES:,} more"]
    return "\n".join(f"- {item}" for item in every)


def _names(cases: Sequence[str], most: int = MOST_NAMES) -> str:
    names = ", ".join(map(code, cases[:most]))
    return f"{names} and {len(cases) - most:,} more" if len(cases) > most else names


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    if not rows:
        return ""
    aligned = ["left"] * left + ["right"] * (len(headers) - left)
    table = tabulate(rows, headers, tablefmt="pipe", disable_numparse=True, colalign=aligned)
    return re.sub("  +", " ", table)


def _figure(cell: str) -> str:
    return cell.strip().replace("<", "&lt;").replace("$", "\\$").replace(" ", "\N{NO-BREAK SPACE}")


def text(words: str) -> str:
    """Escapes `words` so that Markdown shows them literally."""
    parts = wording.code_parts(one_line(clip(words, 900)))
    for place, part in enumerate(parts):
        is_code = place % 2 == 1
        parts[place] = f"`{part}`" if is_code else _ACTIVE.sub(_escaped, part)
    return "".join(parts)


def code(words: str) -> str:
    """`words` as code that can be copied. GitHub finds no mention inside code."""
    line = one_line(words)
    return f"`{line}`" if _TAME.fullmatch(line) else _tagged(line)


def _tagged(words: str) -> str:
    return f"<code>{_PUNCTUATION.sub(_entity, one_line(words))}</code>"


def _inert(words: str) -> str:
    """Like `text`, for a place where Markdown is not rendered."""
    return _ACTIVE.sub(_escaped, one_line(clip(words, 200)))


def _entity(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"


def _escaped(match: re.Match[str]) -> str:
    """Escapes one match. GitHub finds @mentions and #numbers after unescaping, so a zero-width space breaks them up."""
    if match[0] in "@#":
        return _entity(match) + "&#8203;"
    return _entity(match)
