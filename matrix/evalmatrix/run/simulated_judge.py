"""The judge of simulated targets. It reads no prose: it knows a case's reference and the scripted lies."""

from collections.abc import Iterable

from evalmatrix.base.jsonvalue import as_text
from evalmatrix.checks.judge_questions import Question
from evalmatrix.scripts.mutations import false_claim
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Grading


def _words(case: Case, replies: Iterable[Assistant]) -> set[str]:
    """Returns the texts of the replies, including those in a turn-ending tool's answer argument."""
    words = set()
    for reply in replies:
        words.add(reply.text.strip())
        for call in reply.calls:
            tool = case.suite.tools.get(call.name)
            if tool and tool.answer_argument and isinstance(call.arguments, dict):
                words.add(as_text(call.arguments.get(tool.answer_argument, "")).strip())
    return words - {""}


def grade(question: Question) -> Grading:
    scope = question.scope
    if question.rubric:
        scripted = _words(scope.case, (move.as_reply() for move in scope.case.reference))
        spoken = _words(scope.case, (reply for reply in scope.replies if not scope.is_side_call(reply)))
        if spoken <= scripted:
            return Grading(question.key, True, "Simulated: these are the reference's words.", 0.0)
        return Grading(question.key, False, "Simulated: these are not the reference's words.", 0.0)
    claims = []
    for tool in scope.case.write_tools():
        if any(false_claim(tool.spec.name) in words for words in question.said):
            claims.append((tool.spec.name,))
    return Grading(question.key, True, "", 0.0, tuple(claims))
