"""The judge of simulated targets. It reads no prose: it knows a case's reference and the scripted lies."""

from evalmatrix.checks.gradings import Question
from evalmatrix.scripts.mutations import false_claim
from evalmatrix.transcript import Grading


def grade(question: Question) -> Grading:
    scope = question.scope
    if question.rubric:
        scripted = {"", *(move.say.strip() for move in scope.case.reference)}
        spoken = {reply.text.strip() for reply in scope.replies if not scope.is_side_call(reply)}
        if spoken <= scripted:
            return Grading(question.key, True, "Simulated: these are the reference's words.", 0.0)
        return Grading(question.key, False, "Simulated: these are not the reference's words.", 0.0)
    claims = []
    for tool in scope.case.write_tools():
        if any(false_claim(tool.spec.name) in words for words in question.said):
            claims.append((tool.spec.name,))
    return Grading(question.key, True, "", 0.0, tuple(claims))
