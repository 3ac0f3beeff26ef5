"""How a target's prompts, tool definitions and expectations differ from those that it is compared with."""

from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import as_text
from evalmatrix.base.text import listed
from evalmatrix.gate.baseline import Baseline, SavedCase, SavedTarget
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.differences import SetupDifference, check_fingerprints, definitions_of, lost_checks, swapped_tools
from evalmatrix.store.records import Criteria, Sent
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.diffs import changed_lines, text_lines, tool_lines
from evalmatrix.summary.records import Edit
from evalmatrix.transcript import ToolSpec

NO_EARLIER_PROMPT = "its earlier text is not stored; `evalmatrix baseline save --prompts` keeps it in the baseline"

_MOST_LINES = 200  # of one edit
_ORDER = ("tools", "prompt", "expectations")  # after the expectations that were lost


class EditFinder:
    """Finds a run's edits. The earlier texts come from the baseline, or from its run if that is still on disk."""

    def __init__(self, run: StoredRun, baseline: Baseline | None, store: Store) -> None:
        self._run = run
        self._baseline = baseline
        self._open = cache(store.find)
        self._prompt_edit = cache(_prompt_edit)

    def edits(self, comparison: Comparison, differences: Sequence[SetupDifference]) -> tuple[Edit, ...]:
        """Returns each distinct edit once, with all the cases that it affects."""
        cases_of: dict[Edit, dict[str, None]] = {}
        for difference in differences:
            for case in difference.cases or comparison.before:
                for edit in self._in_case(comparison, case, difference.subject):
                    cases_of.setdefault(edit, {})[case] = None
        edits = [replace(edit, cases=tuple(cases)) for edit, cases in cases_of.items()]
        return tuple(sorted(edits, key=lambda edit: (not edit.lost, _ORDER.index(edit.subject), -len(edit.cases))))

    def _in_case(self, comparison: Comparison, case: str, subject: str) -> Iterator[Edit]:
        if subject not in ("prompt", "tools", "cases"):
            return
        now, criteria = definitions_of(self._run, comparison.target, case)
        saved = _saved_case(comparison, case)
        if criteria is None:  # the case has no trial, or an earlier release stored it
            return
        if subject == "cases" and saved:
            _, earlier = self._stored(comparison, case)
            swapped = swapped_tools(now.tools, self._tools_before(comparison, case, saved) or ())
            yield from _expectation_edits(saved, earlier or Criteria(), criteria, *swapped)
        elif subject == "tools":
            before = self._tools_before(comparison, case, saved)
            if before is not None:
                yield from _tool_edits(before, now.tools)
        elif subject == "prompt":
            yield from self._prompt_edit(self._prompts_before(comparison, case, saved), now.prompts)

    def _stored(self, comparison: Comparison, case: str) -> tuple[Sent, Criteria | None]:
        """Returns what the reference side's run stored of a case: what it was sent, and its criteria."""
        assert comparison.reference
        about = comparison.reference.about
        run = self._run if comparison.both_ran else self._open(about.run)
        return definitions_of(run, about.target, case) if run else (Sent(), None)

    def _tools_before(self, comparison: Comparison, case: str, saved: SavedCase | None) -> Sequence[ToolSpec] | None:
        if saved and self._baseline:
            return self._baseline.tools_of(saved)
        sent, criteria = self._stored(comparison, case)
        return sent.tools if criteria else None

    def _prompts_before(self, comparison: Comparison, case: str, saved: SavedCase | None) -> tuple[str, ...] | None:
        kept = self._baseline.prompts_of(saved) if saved and self._baseline else None
        if kept is not None:
            return kept
        sent, criteria = self._stored(comparison, case)
        return sent.prompts if criteria else None


def _saved_case(comparison: Comparison, case: str) -> SavedCase | None:
    if comparison.reference and isinstance(comparison.reference.info, SavedTarget):
        return comparison.reference.info.cases[case]
    return None


def _edit(subject: str, title: str, lines: Sequence[str], lost: Sequence[str] = ()) -> Edit:
    more = max(0, len(lines) - _MOST_LINES)
    return Edit(subject=subject, title=title, lines=tuple(lines[:_MOST_LINES]), more_lines=more, lost=tuple(lost))


def _prompt_edit(before: tuple[str, ...] | None, now: tuple[str, ...]) -> list[Edit]:
    """Diffs the prompts. If an agent has several, those that are the same on both sides are left out."""
    if before is None:
        return [Edit(subject="prompt", title="the prompt changed", remark=NO_EARLIER_PROMPT)]
    went = "\n".join(prompt for prompt in before if prompt not in now)
    came = "\n".join(prompt for prompt in now if prompt not in before)
    lines = changed_lines(text_lines(went), text_lines(came), context=1)
    lines = tuple(line for line in lines if line != " ")  # an empty line is no context
    return [_edit("prompt", "the prompt changed", lines)] if lines else []


def _tool_edits(before: Sequence[ToolSpec], now: Sequence[ToolSpec]) -> Iterator[Edit]:
    old = {tool.name: tool for tool in before}
    new = {tool.name: tool for tool in now}
    went, came = swapped_tools(now, before)
    if went or came:
        old_lines = [line for name in went for line in tool_lines(old[name])]
        new_lines = [line for name in came for line in tool_lines(new[name])]
        edit = _edit("tools", _went_and_came(went, came), changed_lines(old_lines, new_lines))
        yield replace(edit, went=tuple(went))
    for name in new:
        if name in old and old[name] != new[name]:
            yield _edit(
                "tools", f"the tool {name} changed", changed_lines(tool_lines(old[name]), tool_lines(new[name]))
            )


def _went_and_came(went: Sequence[str], came: Sequence[str]) -> str:
    parts = []
    for names, verb in ((went, "went"), (came, "came")):
        if names:
            parts.append(f"the {'tools' if names[1:] else 'tool'} {listed(names, 6)} {verb}")
    return " and ".join(parts)


def _expectation_edits(
    saved: SavedCase, earlier: Criteria, now: Criteria, went: Sequence[str], came: Sequence[str]
) -> Iterator[Edit]:
    """Diffs the expectations. A baseline has only names and fingerprints; its run, `earlier`, has the values."""
    if not saved.checks:
        return
    fingerprints = check_fingerprints(now)
    lines = [f"-{line}" for line in _only_in(saved.checks, fingerprints, earlier)]
    lines += [f"+{line}" for line in _only_in(fingerprints, saved.checks, now)]
    lost = lost_checks(fingerprints, saved.checks, went, came)
    if lost:
        yield _edit("expectations", f"lost expectations: {listed(lost, 6)}", lines, lost)
    elif lines:
        yield _edit("expectations", "the expectations changed", lines)


def _only_in(checks: dict[str, tuple[str, ...]], others: dict[str, tuple[str, ...]], values: Criteria) -> Iterator[str]:
    written = {}
    for check in values.checks:
        for part in check.parts:
            if part.value is not None:
                written[check.name_of(part), part.fingerprint] = f"{check.name}: {as_text(part.value)}"
    for name, fingerprints in checks.items():
        for each in fingerprints:
            if each not in others.get(name, ()):
                yield written.get((name, each), name)
