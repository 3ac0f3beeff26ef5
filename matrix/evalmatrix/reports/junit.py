"""The summary as JUnit XML: a suite for each target, a test for each case, and one for each verdict.

A test is red when the gate holds it against the target, not whenever a trial failed, so the file agrees with the exit
code. Undecided is an error, because CI systems draw a skipped test as green.
"""

from collections.abc import Sequence
from io import BytesIO

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from evalmatrix.base.text import clip, plural, printable
from evalmatrix.reports import wording
from evalmatrix.reports.commands import Commands
from evalmatrix.summary.records import CaseSummary, Summary, TargetSummary


def _test(group: str, name: str, verdict: str, message: str, details: Sequence[str]) -> TestCase:
    test = TestCase(printable(name), printable(group))
    text = printable("\n".join(details))
    if kind := {"fail": Failure, "undecided": Error, "skipped": Skipped}.get(verdict):
        result = kind(printable(clip(message, 500)), None if kind is Skipped else verdict)
        result.text = text
        test.result = [result]
    elif text:
        test.system_out = text
    return test


def _case(name: str, target: TargetSummary, case_id: str, case: CaseSummary, options: Commands) -> TestCase:
    metrics, verdict = case.metrics, str(case.verdict)
    count = f"{metrics.passed} of {plural(metrics.trials, 'trial')} passed"
    details = [*case.reasons, *(f"{'unsafe: ' * each.unsafe}{wording.failure_text(each)}" for each in case.failures)]
    if details:
        details = [count, *details, f"Rerun: {options.rerun(case.suite, case_id, name)}"]
    message = case.reasons[0] if case.reasons else count
    if target.verdict == "reference":
        verdict, message = "skipped", f"the reference is shown, not judged: {count}"
    elif verdict == "pass" and "quarantined" in case.flags:
        verdict, message = "skipped", f"quarantined: {count}"
    elif verdict == "pass" and not metrics.trials:
        verdict, message = "skipped", "no trial was run"
    elif target.verdict == "pass":
        verdict = "pass"
    test = _test(f"{name}.{case.kind}", case_id, verdict, message, details)
    if metrics.latency_p50 is not None:
        test.time = round(metrics.latency_p50, 3)
    return test


def _suite(name: str, tests: list[TestCase], properties: dict[str, str]) -> TestSuite:
    suite = TestSuite(printable(name))
    for key, value in properties.items():
        suite.add_property(key, printable(value))
    suite.add_testcases(tests)
    return suite


def render(summary: Summary) -> bytes:
    report = JUnitXml("evalmatrix")
    for name, target in summary.targets.items():
        verdict = "skipped" if target.verdict == "reference" else target.verdict
        details = [*target.reasons, wording.totals(target.metrics), *target.warnings, *target.notes]
        options = Commands(summary)
        tests = [_case(name, target, case_id, case, options) for case_id, case in target.cases.items()]
        tests.append(_test(name, "gate", verdict, details[0], details))
        facts = {"verdict": target.verdict, "simulated": str(target.info.simulated).lower()}
        report.add_testsuite(_suite(name, tests, facts))
    details = [summary.headline, *summary.reasons, *summary.notes]
    overall = _test("evalmatrix", "verdict", summary.verdict, summary.headline, details)
    report.add_testsuite(_suite("evalmatrix", [overall], {"verdict": summary.verdict, "run": summary.run.id}))
    report.update_statistics()  # type: ignore[no-untyped-call]
    file = BytesIO()
    report.write(file)
    return file.getvalue() + b"\n"
