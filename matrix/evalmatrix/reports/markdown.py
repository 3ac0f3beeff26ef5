"""The summary as GitHub Markdown, for a pull-request comment or a job summary. The verdict comes first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tabulate import tabulate

from evalmatrix.base.text import clip, plural
from evalmatrix.reports import wording
from evalmatrix.reports.commands import Commands
from evalmatrix.reports.screen import one_line
from evalmatrix.summary.records import Cause, Summary, TargetSummary

LIMIT = 65_536  # GitHub's, for a comment; counted here in bytes, which are never fewer than characters
LEFT_OUT = "_Some of this report is left out to fit GitHub's size limit. `--html` and `--json` have all of it._"
MOST_LINES, MOST_NAMES, MOST_TARGETS = 12, 12, 50

# Markup, a reference, an underscore that could start emphasis, a link or an emoji in the making, and a list's marker.
_ACTIVE = re.compile(r"[\\`*\[\]<>&|~$@#]|(?<![^\W_])_|:(?=//|[\w+-]+:)|(?<=www)\.|^[-+=]|^\d(?=\d*[.)])")
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_TAME = re.compile(r"[\w./:'-][\w./:' -]*")


def _entities(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"


def _escaped(match: re.Match[str]) -> str:
    """GitHub finds @mentions and #references after it has read escapes, so a zero-width space parts those."""
    return _entities(match) + "&#8203;" * (match[0] in "@#")


def text(words: str) -> str:
    """`words` as inert text."""
    parts = wording.code_parts(one_line(clip(words, 900)))
    return "".join(f"`{part}`" if place % 2 else _ACTIVE.sub(_escaped, part) for place, part in enumerate(parts))


def _tagged(words: str) -> str:
    return f"<code>{_PUNCTUATION.sub(_entities, one_line(words))}</code>"


def code(words: str) -> str:
    """`words` as code that can be copied. GitHub finds no mention inside code."""
    line = one_line(words)
    return f"`{line}`" if _TAME.fullmatch(line) else _tagged(line)


def _bullets(lines: Sequence[str], label: str = "") -> Iterator[str]:
    yield from (f"- {label}{text(line)}" for line in lines[:MOST_LINES])
    if len(lines) > MOST_LINES:
        yield f"- and {len(lines) - MOST_LINES:,} more"


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    aligned = ["left"] * left + ["right"] * (len(headers) - left)
    table = tabulate(list(rows), headers, tablefmt="pipe", disable_numparse=True, colalign=aligned)
    return re.sub("  +", " ", table)


def _figures(cells: Iterable[str]) -> list[str]:
    return [cell.replace("<", "&lt;").replace("$", "\\$").replace(" ", "\N{NO-BREAK SPACE}") for cell in cells]


def _overview(summary: Summary) -> str:
    rows = [
        [
            code(name) + " (simulated)" * target.info.simulated,
            f"**{target.verdict}**" if target.verdict in ("fail", "undecided") else target.verdict,
            *_figures(wording.cells("", target.metrics, target.change)[1:]),
        ]
        for name, target in islice(summary.targets.items(), MOST_TARGETS)
    ]
    return _table(["target", "verdict", *wording.COLUMNS[1:]], rows, left=2) if rows else ""


def _names(cases: Sequence[str]) -> str:
    more = f" and {len(cases) - MOST_NAMES:,} more" if len(cases) > MOST_NAMES else ""
    return ", ".join(map(code, cases[:MOST_NAMES])) + more


def _cause(name: str, target: TargetSummary, cause: Cause, options: Commands) -> Iterator[str]:
    yield f"- {'**Unsafe:** ' * cause.unsafe}{text(cause.text)}: {_names(cause.cases)}"
    for case, failure in islice(wording.examples(target, cause), 1):
        yield f"  - {code(case)}, {text(wording.failure_text(failure))}"
        yield f"  - {code(options.rerun(target.cases[case].suite, case, name))}"


def _details(name: str, target: TargetSummary, options: Commands) -> str:
    parts = [f"<details><summary>{_tagged(name)} in detail</summary>"]
    parts.append(f"{text(wording.target_title(name, target))}: {text(wording.totals(target.metrics))}.")
    parts.append(_table(wording.COLUMNS, map(_figures, wording.class_rows(target))))
    if target.causes:
        lines = [line for cause in target.causes[:MOST_LINES] for line in _cause(name, target, cause, options)]
        if len(target.causes) > MOST_LINES:
            lines.append(f"- and {plural(len(target.causes) - MOST_LINES, 'more cause')}")
        parts += ["**Failures by cause**", "\n".join(lines)]
    drifts = [f"- {text(drift.text)}: {_names(drift.cases)}" for drift in target.drifts[:MOST_LINES]]
    if changes := [*_bullets(target.differences), *drifts]:
        parts += ["**What else changed**", "\n".join(changes)]
    if target.notes:
        parts += ["**Notes**", "\n".join(_bullets(target.notes))]
    return "\n\n".join([*parts, "</details>"])


def _blocks(summary: Summary) -> Iterator[str]:
    """Gravest first, since the last are the first to be left out."""
    yield f"## evalmatrix: {summary.verdict.upper()}"
    yield text(summary.headline)
    yield "\n".join(_bullets(summary.reasons))
    yield from (f"> {text(note)}" for note in summary.notes[:MOST_LINES])
    yield _overview(summary)
    targets = sorted(summary.targets.items(), key=lambda item: (item[1].verdict != "fail", not item[1].reasons))
    for name, target in targets:
        if lines := [*_bullets(target.reasons), *_bullets(target.warnings, "Warning: ")]:
            yield f"**{target.verdict.capitalize()}:** {code(name)}\n\n" + "\n".join(lines)
    yield from map(text, wording.advice(summary))
    yield from (_details(name, target, Commands(summary)) for name, target in targets)
    yield f"Run {code(summary.run.id)}: {text(wording.run_line(summary))}"


def render(summary: Summary) -> str:
    kept, room, whole = [], LIMIT - len(LEFT_OUT) - 1, True
    for block in filter(None, _blocks(summary)):
        if (size := len(block.encode()) + 2) <= room:
            kept.append(block)
            room -= size
        else:
            whole = False
    return "\n\n".join(kept if whole else [*kept, LEFT_OUT]) + "\n"
