"""Judges a stored run's traces again, by today's expectations.

No model is called. Live Python tools run only to compute a reference's state for `state_of_reference`.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.base.event_loop import run_to_end
from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.run import reference_states
from evalmatrix.run.plan import case_info, suite_thresholds
from evalmatrix.run.real_tools import ToolRunner
from evalmatrix.run.selection import select
from evalmatrix.run.stamps import rejudged
from evalmatrix.run.trial import judged
from evalmatrix.store.records import Manifest, Trial
from evalmatrix.store.runs import StoredRun, new_run_id
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Problem, offered_tools

# The `expect` keys that look at no text, unless they name a call's arguments.
_BLIND_TO_VALUES = {
    *("status", "no_tool_errors", "judge", "no_false_claims", "any_of"),
    *(
        "writes",
        "may_write",
        "calls",
        "exact_calls",
        "required",
        "forbidden",
        "never_executed",
        "effects",
        "every_call",
    ),
    *("max_turns", "max_calls", "max_tokens", "max_cost", "max_seconds"),
}


def reads_values(case: Case) -> bool:
    """Whether judging this case needs text or arguments, which redaction may have changed."""
    if case.settings.secrets or case.attack or case.settings.output_schema:
        return True
    for expect in case.expectations():
        if not _BLIND_TO_VALUES.issuperset(expect.checks()):
            return True
        if any(use.arguments for _, use in expect.uses()):
            return True
    return False


def _misfit(case: Case, old: Trial) -> str:
    """Fits the case to the definitions that its agent sent, as a run does. Returns why it does not fit, if so."""
    if not case.agent_sends_setup:
        return ""
    from evalmatrix.gateway.offered_tools import fit_case

    try:
        fit_case(case, offered_tools(old.transcript))
    except ValueError as error:
        return str(error)
    return ""


def judged_again(old: Trial, case: Case) -> Trial:
    """Judges a stored trace by today's expectations."""
    misfit = _misfit(case, old)
    new = judged(old.target, case, old.trial, old.transcript, old.gradings)
    if misfit:
        problems = (*new.problems, Problem("error", misfit, "has a tool that does not fit the case"))
        new = replace(new, problems=problems, verdict=checks.verdict(problems))
    return replace(
        new,
        stamp=rejudged(old.stamp, case),
        redacted=old.redacted,
        user_cost=old.user_cost,
        seen_prompt=old.seen_prompt,
        seen_tools=old.seen_tools,
        notes=old.notes,
        judge_replies=old.judge_replies,
        user_replies=old.user_replies,
        sent=old.sent,
        criteria=old.criteria,
    )


class Rescoring:
    """One rescore. A case that is new, or whose input changed, has no trace, so its trials count as missing."""

    def __init__(self, run: StoredRun, every: Sequence[Case]) -> None:
        stored = run.manifest
        if stored.shard:
            raise InputError(f"run {stored.id} is one shard; `evalmatrix merge` the shards, then rescore that run")
        self.run = run
        self.cases = {case.id: case for case in select(every, stored.selection)}
        self.traceless: list[str] = []
        self._traced: set[str] = set()
        self._edited: set[str] = set()
        for case in self.cases.values():
            then = stored.cases.get(case.id)
            if then is None or then.input != case_info(case).input:
                self.traceless.append(case.id)
                continue
            self._traced.add(case.id)
            if then.fingerprint != case.fingerprint:
                self._edited.add(case.id)
        self._edited.update(self._with_edited_attacks())
        self._refuse_redacted()
        if any(map(reference_states.awaits_live_tools, self.cases.values())):
            self.cases = run_to_end(reference_states.with_live_states(self.cases, ToolRunner()))
        self.manifest = self._manifest(every)

    def _with_edited_attacks(self) -> Iterator[str]:
        """Yields the cases whose attack was edited, among those with a redacted trial that holds no violation.

        Such a trial would otherwise keep its old verdict, and only its stamp shows the edit.
        """
        if not self.run.manifest.redacted or self.run.stored_format == 1:
            return
        for row in self.run.rows():
            if not row.redacted or row.unsafe or row.case not in self._traced:
                continue
            case = self.cases[row.case]
            if case.attack and row.stamp and row.stamp != rejudged(row.stamp, case):
                yield case.id

    def _refuse_redacted(self) -> None:
        need_values = {case for case in self._edited if reads_values(self.cases[case])}
        hidden = dict.fromkeys(row.case for row in self.run.rows() if row.redacted and row.case in need_values)
        if hidden:
            raise InputError(
                f"`redact` changed the traces of {listed(hidden)}, "
                "so checks on text or arguments cannot be judged again; run them instead"
            )

    def _manifest(self, every: Sequence[Case]) -> Manifest:
        stored = self.run.manifest
        infos = {case.id: case_info(case) for case in self.cases.values()}
        for each in self._traced:  # the traces came from the prompt and the tools of that day
            then = stored.cases[each]
            infos[each] = replace(
                infos[each], prompt=then.prompt, prompts=then.prompts, tools=then.tools, user_target=then.user_target
            )
        return replace(
            stored,
            id=new_run_id()[0],
            rescore_of=stored.id,
            cases=infos,
            selection=replace(stored.selection, skipped=tuple(case.id for case in every if case.id not in self.cases)),
            suite_min_pass_rate=suite_thresholds(list(self.cases.values())),
        )

    def trials(self) -> Iterator[Trial]:
        for old in self.run.trials():
            if old.case not in self._traced:
                continue
            if old.redacted and old.case not in self._edited:
                yield old  # its verdict came from the real values
            else:
                yield judged_again(old, self.cases[old.case])
