"""Judging a stored run's traces again, by today's expectations. No model and no tool is called."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from evalmatrix.base.loops import run_to_end
from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.run import references
from evalmatrix.run.plan import case_info, suite_thresholds
from evalmatrix.run.real_tools import Workshop
from evalmatrix.run.selection import select
from evalmatrix.run.stamps import rejudged
from evalmatrix.run.trial import judged
from evalmatrix.store.records import Manifest, Trial
from evalmatrix.store.runs import StoredRun, new_run_id
from evalmatrix.suites.case import Case

_READS_VALUES = {"answer_includes", "answer_excludes", "answer_matches", "output", "state", "citations", "check"}


def _reads_values(case: Case) -> bool:
    """Whether judging this case needs text or arguments, which redaction may have changed."""
    expects = case.expectations()
    keys = any(_READS_VALUES.intersection(expect.checks()) for expect in expects)
    arguments = any(use.arguments for expect in expects for _, use in expect.uses())
    return keys or arguments or bool(case.settings.secrets or case.attack or case.settings.output_schema)


class Rescoring:
    """A case that is new, or whose input changed, has no trace. It stays in the run with its trials missing."""

    def __init__(self, run: StoredRun, every: Sequence[Case]) -> None:
        stored = run.manifest
        if stored.shard:
            raise InputError(f"run {stored.id} is one shard; `evalmatrix merge` the shards, then rescore that run")
        self.run = run
        self.cases = {case.id: case for case in select(every, stored.selection)}
        self.traceless = [
            case.id
            for case in self.cases.values()
            if case.id not in stored.cases or stored.cases[case.id].input != case_info(case).input
        ]
        self._traced = self.cases.keys() - self.traceless
        self._edited = {each for each in self._traced if self.cases[each].fingerprint != stored.cases[each].fingerprint}
        blind = {each for each in self._edited if _reads_values(self.cases[each])}
        if hidden := dict.fromkeys(row.case for row in run.rows() if row.redacted and row.case in blind):
            raise InputError(
                f"`redact` changed the traces of {listed(hidden)}, "
                "so checks on text or arguments cannot be judged again; run them instead"
            )
        if any(map(references.awaits_live_tools, self.cases.values())):
            self.cases = run_to_end(references.with_live_states(self.cases, Workshop()))
        self.manifest = self._manifest(every)

    def _manifest(self, every: Sequence[Case]) -> Manifest:
        stored, infos = self.run.manifest, {case.id: case_info(case) for case in self.cases.values()}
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
                continue
            case = self.cases[old.case]
            new = judged(old.target, case, old.trial, old.transcript, old.gradings)
            yield replace(new, stamp=rejudged(old.stamp, case), redacted=old.redacted, user_cost=old.user_cost)
