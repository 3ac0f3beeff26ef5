"""The summary as JUnit XML: a suite for each target, a test for each case, and one for each verdict.

A test is red when the gate holds it against the target, not whenever a trial failed, so the file agrees with the exit
code. Undecided is an error, because CI systems draw a skipped test as green.
"""

from collections.abc import Sequence
from io import BytesIO

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from evalmatrix.base.text import clip, printable
from evalmatrix.reports import wording
from evalmatrix.reports.commands import ShellCommands
from evalmatrix.summary.records import CaseSummary, Summary, TargetSummary


def render(summary: Summary, baseline: str | None = None) -> bytes:
    commands = ShellCommands(summary, baseline)
    report = JUnitXml("evalmatrix")
    for name, target in summary.targets.items():
        tests = [_case_test(name, target, case, commands) for case in target.cases]
        tests.append(_gate_test(name, target))
        facts = {"verdict": target.verdict, "simulated": str(target.info.simulated).lower()}
        report.add_testsuite(_suite(name, tests, facts))

    details = [summary.headline, *summary.reasons, *summary.notes]
    overall = _test("evalmatrix", "verdict", summary.verdict, summary.headline, details)
    report.add_testsuite(_suite("evalmatrix", [overall], {"verdict": summary.verdict, "run": summary.run.id}))
    report.update_statistics()  # type: ignore[no-untyped-call]
    file = BytesIO()
    report.write(file)
    return file.getvalue() + b"\n"


def _gate_test(name: str, target: TargetSummary) -> TestCase:
    verdict = "skipped" if target.verdict == "reference" else target.verdict
    details = [*target.reasons, wording.totals(target.metrics), *target.warnings, *target.notes]
    if target.request_changes:
        details.append(wording.to_ship(target.request_changes))
    return _test(name, "gate", verdict, details[0], details)


def _case_test(name: str, target: TargetSummary, case_id: str, commands: ShellCommands) -> TestCase:
    case = target.cases[case_id]
    details = list(case.reasons)
    for failure in case.failures:
        label = "unsafe: " if failure.unsafe else ""
        details.append(label + wording.failure_text(failure))
    if details:
        details = [wording.score(case.metrics), *details, f"Rerun: {commands.rerun(case.suite, case_id, name)}"]
    verdict, message = _case_verdict(target, case)
    test = _test(f"{name}.{case.kind}", case_id, verdict, message, details)
    if case.metrics.latency_p50 is not None:
        test.time = round(case.metrics.latency_p50, 3)
    return test


def _case_verdict(target: TargetSummary, case: CaseSummary) -> tuple[str, str]:
    """Returns a case's verdict, and the message for it."""
    score = wording.score(case.metrics)
    if target.verdict == "reference":
        return "skipped", f"the --against target is shown, not judged: {score}"
    if case.verdict == "pass" and "quarantined" in case.flags:
        return "skipped", f"quarantined: {score}"
    if case.verdict == "pass" and not case.metrics.trials:
        return "skipped", "no trial was run"
    if target.verdict == "pass":
        return "pass", score
    message = case.reasons[0] if case.reasons else score
    return case.verdict, message


def _test(group: str, name: str, verdict: str, message: str, details: Sequence[str]) -> TestCase:
    test = TestCase(printable(name), printable(group))
    text = printable("\n".join(details))
    if verdict == "pass":
        if text:
            test.system_out = text
        return test
    message = printable(clip(message, 500))
    result: Failure | Error | Skipped
    if verdict == "fail":
        result = Failure(message, verdict)
    elif verdict == "undecided":
        result = Error(message, verdict)
    else:
        result = Skipped(message)
    result.text = text
    test.result = [result]
    return test


def _suite(name: str, tests: list[TestCase], properties: dict[str, str]) -> TestSuite:
    suite = TestSuite(printable(name))
    for key, value in properties.items():
        suite.add_property(key, printable(value))
    suite.add_testcases(tests)
    return suite
