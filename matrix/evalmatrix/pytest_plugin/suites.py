"""Suites as pytest tests. All selected tests run when the first is reached, in one run for each selection of cases."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from evalmatrix.api.result import Result, result_of
from evalmatrix.base.event_loop import run_to_end
from evalmatrix.base.gc_pause import rare_collection
from evalmatrix.base.text import printable
from evalmatrix.errors import EvalmatrixError, InputError
from evalmatrix.run.job import Job
from evalmatrix.run.options import RunOptions
from evalmatrix.run.project import Project
from evalmatrix.suites.case import Case
from evalmatrix.suites.load.loading import SUFFIXES


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _suite_paths(config: pytest.Config, named: Sequence[Path], usual: Path) -> list[Path]:
    """Returns the paths to load: the suites that pytest was pointed at, and the project's `usual` folder if it exists.

    If pytest was pointed at no suite, `usual` is the default, and is added to pytest's arguments.
    """
    arguments = [Path(argument.partition("::")[0]).resolve() for argument in config.args]
    files = [path for path in arguments if path.suffix.lower() in SUFFIXES]
    elsewhere = [path for path in dict.fromkeys([*named, *files]) if not _overlap(path, usual)]
    if not usual.is_dir():
        return elsewhere or [usual]
    if not elsewhere and not any(_overlap(path, usual) for path in arguments):
        config.args = [*config.args, str(usual)]
    return [*elsewhere, usual]


class Suites:
    @rare_collection()
    def __init__(self, config: pytest.Config, named: Sequence[Path]) -> None:
        option = config.option
        if getattr(option, "numprocesses", None):
            raise pytest.UsageError(
                "evalmatrix runs its tests concurrently by itself; drop -n, or each worker would pay for all"
            )
        self.project = Project.around()
        self._paths = _suite_paths(config, named, self.project.root / "suites")
        self._options = RunOptions(
            trials=option.evalmatrix_trials,
            against=option.evalmatrix_against,
            max_cost=option.evalmatrix_max_cost,
            replay=option.evalmatrix_replay,
            reuse=option.evalmatrix_reuse,
        )
        self._results: dict[str, Result] = {}  # by target
        self._ran = False
        try:
            self._cases = self.project.cases(self._paths)
            sample = self._job(option.evalmatrix_target, [self._cases[0].id])
        except InputError as error:
            raise pytest.UsageError(*map(printable, error.problems)) from None
        self.targets = list(sample.plan.targets)

    def _job(self, targets: Sequence[str], cases: Collection[str]) -> Job:
        options = self._options | {"targets": targets}
        if len(cases) < len(self._cases):
            options["cases"] = sorted(cases)
        return Job(self.project, self._paths, options, self._cases)

    @cached_property
    def by_file(self) -> dict[Path, list[Case]]:
        by_suite: dict[str, list[Case]] = {}
        for case in self._cases:
            by_suite.setdefault(case.suite.name, []).append(case)
        return {(self.project.root / name).resolve(): cases for name, cases in by_suite.items()}

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.suffix.lower() in SUFFIXES and file_path.resolve() in self.by_file:
            return SuiteTests.from_parent(parent, path=file_path, suites=self)
        return None

    @pytest.hookimpl(tryfirst=True)  # before -k and -m, which may leave out whatever they like
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if items and not any(isinstance(item, CaseTest) for item in items):
            raise pytest.UsageError("evalmatrix collected no case; name the project's suites/, and do not --ignore it")

    def _jobs(self, session: pytest.Session) -> list[Job]:
        """Builds one job per distinct selection of cases. The `--against` target is added to each."""
        selected: dict[str, list[str]] = {}
        for item in session.items:
            if isinstance(item, CaseTest):
                selected.setdefault(item.target, []).append(item.case.id)
        groups: dict[frozenset[str], list[str]] = {}
        for target, cases in selected.items():
            if target != self._options["against"]:
                groups.setdefault(frozenset(cases), []).append(target)
        if not groups:
            raise InputError(
                "only the tests of the --evalmatrix-against target are selected, so nothing would be judged"
            )
        if len(groups) > 1 and self._options["max_cost"]:
            raise InputError("--evalmatrix-max-cost caps one run; select the same cases for every target")
        against = [name for name in self.targets if name == self._options["against"]]
        return [self._job(targets + against, cases) for cases, targets in groups.items()]

    def result(self, test: "CaseTest") -> Result:
        if not self._ran:
            self._ran = True
            try:
                for job in self._jobs(test.session):
                    run_to_end(job.execute())
                    self._results |= dict.fromkeys(job.plan.targets, result_of(job))
            except EvalmatrixError as error:
                pytest.exit(printable(str(error)), pytest.ExitCode.USAGE_ERROR)
        return self._results[test.target]

    def _distinct(self) -> list[Result]:
        by_identity = {id(result): result for result in self._results.values()}
        return list(by_identity.values())

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fails the session if every test passed but the gate did not, as on an overall drop or on cost."""
        if session.exitstatus == pytest.ExitCode.OK and not all(self._distinct()):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for result in self._distinct():
            terminalreporter.section("evalmatrix")
            terminalreporter.line(str(result))


class SuiteTests(pytest.File):
    def __init__(self, *, suites: Suites, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._suites = suites

    def collect(self) -> Iterator[pytest.Item]:
        for case in self._suites.by_file[self.path.resolve()]:
            for target in self._suites.targets:
                name = printable(f"{case.id}[{target}]")
                yield CaseTest.from_parent(self, name=name, case=case, target=target, suites=self._suites)


class CaseTest(pytest.Item):
    def __init__(self, *, case: Case, target: str, suites: Suites, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.case = case
        self.target = target
        self._suites = suites
        self.extra_keyword_matches.update((case.kind, *case.tags))

    def runtest(self) -> None:
        judged = self._suites.result(self).summary.targets[self.target]
        if judged.verdict == "reference":
            pytest.skip("the other targets are judged against this one")
        summary = judged.cases[self.case.id]
        details = [f"trial {each.trial}: {each.text}" for each in summary.failures]
        if summary.verdict != "pass":
            pytest.fail(printable("\n".join([*summary.reasons, *details]) or summary.verdict), pytrace=False)
        if summary.metrics.passed == 0 or ("quarantined" in summary.flags and details):
            pytest.xfail(printable(f"does not affect the verdict: {''.join(details[:1])}"))

    def reportinfo(self) -> tuple[Path, int | None, str]:
        return self.path, 0, self.name
