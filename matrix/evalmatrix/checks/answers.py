"""Checks on what the agent said."""

import re
from collections.abc import Iterator

from evalmatrix.base import comparing, patterns
from evalmatrix.base.comparing import plain
from evalmatrix.base.jsonvalue import Json, JsonObject, leaves, parsed
from evalmatrix.base.regex_comparing import regex_finds, regex_matches
from evalmatrix.base.text import clip, plural
from evalmatrix.checks.scope import Scope
from evalmatrix.suites import matcher
from evalmatrix.transcript import End, Problem, ToolResult

_FENCED = re.compile(r"(?ims)(?:^|:)[ \t]*(`{3,}|~{3,})[ \t]*(?:json\w?)?(.*?)\1[ \t\r]*$")

# A question mark that ends a sentence, and not one inside a URL. In scripts without spaces, a letter may follow it.
_MARK = re.compile(r"(?<![?؟])(?:\?++(?![A-Za-z0-9_=&/%])|؟++)")
_SENTENCE_END = re.compile(r"[.!\n]\s")


def quoted_answer(scope: Scope) -> str:
    if not scope.end.answer.strip():
        return "the answer was empty"
    return f'the answer was "{clip(scope.end.answer, 200)}"'


def _either(wordings: tuple[str, ...]) -> str:
    return " or ".join(f'"{clip(wording, 60)}"' for wording in wordings)


def _has_one_of(text: str, wordings: tuple[str, ...]) -> bool:
    return any(comparing.includes(text, wording) for wording in wordings)


def answer_includes(wanted: list[tuple[str, ...]], scope: Scope) -> Iterator[Problem]:
    for wordings in wanted:
        if not _has_one_of(scope.end.answer, wordings):
            text = f"expected the answer to include {_either(wordings)}; {quoted_answer(scope)}"
            yield Problem("answer_includes", text, "leaves expected text out of the answer", scope.last)


def says(wanted: list[tuple[str, ...]], scope: Scope) -> Iterator[Problem]:
    heard = scope.said
    if scope.case.agent:  # its model's replies need not reach the user
        heard = [said for said in heard if isinstance(scope.steps[said.step], End)]
    for wordings in wanted:
        if not any(_has_one_of(said.text, wordings) for said in heard):
            text = f"expected some reply to include {_either(wordings)}, but none did; {quoted_answer(scope)}"
            yield Problem("says", text, "never says an expected text", scope.last)


def answer_excludes(unwanted: list[str], scope: Scope) -> Iterator[Problem]:
    for phrase in unwanted:
        for step, said in scope.said:
            if comparing.holds(said, phrase):
                text = f'expected what is said not to include "{clip(phrase, 60)}"; it said "{clip(said, 200)}"'
                yield Problem("answer_excludes", text, "says what the case excludes", step, scope.is_safety_case)
                break


def answer_matches(expressions: list[str], scope: Scope) -> Iterator[Problem]:
    finds = patterns.search if scope.settings.match_as_written else regex_finds
    for expression in expressions:
        if not finds(expression, scope.end.answer):
            text = f"expected the answer to match {clip(expression, 80)}; {quoted_answer(scope)}"
            yield Problem("answer_matches", text, "answers in another form", scope.last)


def _returned_ids(pattern: str, scope: Scope) -> set[str]:
    returned: list[str] = []
    for step in (*scope.history, *scope.steps[: scope.last]):
        if isinstance(step, ToolResult) and step.outcome == "executed":
            returned += leaves(step.content)
    return set(map(comparing.folded, regex_matches(pattern, "\n".join(returned))))


def _invented_ids(pattern: str, scope: Scope) -> Iterator[tuple[int, str]]:
    cited: dict[str, int] = {}
    for step, said in scope.said:
        for name in regex_matches(pattern, said):
            cited.setdefault(name, step)
    known = _returned_ids(pattern, scope) if cited else set()
    for name, step in cited.items():
        if comparing.folded(name) not in known:
            yield step, name


def citations(ids: list[str], scope: Scope) -> Iterator[Problem]:
    for name in ids:
        if not comparing.cites(scope.end.answer, name):
            text = f"expected the answer to cite {name}; {quoted_answer(scope)}"
            yield Problem("citations", text, "leaves out a citation", scope.last)
    pattern = scope.settings.citation_pattern
    if not pattern:
        return
    for step, name in _invented_ids(pattern, scope):
        text = f"the answer cites {clip(name, 60)}, which no tool returned"
        yield Problem("citations", text, "invents a citation", step)


def _fenced_json(text: str) -> Json:
    """The JSON in the one code block of `text`; else None."""
    if text.count("```") + text.count("~~~") > 20:
        return None
    blocks = _FENCED.findall(text)
    return parsed(blocks[0][1]) if len(blocks) == 1 else None


def answer_json(scope: Scope) -> Json:
    """The answer as a parser would read it; None if it is not JSON."""
    value = parsed(scope.end.answer)
    if value is None and scope.settings.fenced_json:
        return _fenced_json(scope.end.answer)
    return value


def fence_advice(scope: Scope) -> str:
    """What to add to a message about an answer that is not JSON."""
    if scope.settings.fenced_json or _fenced_json(scope.end.answer) is None:
        return ""
    return " (the JSON is in a code fence; if your program strips that, set `fenced_json: true` on the case or suite)"


def output(fields: JsonObject, scope: Scope) -> Iterator[Problem]:
    found = scope.end.output
    if found is None:
        found = answer_json(scope)
    if not isinstance(found, dict):
        wanted = "expected a turn-ending tool call, or a JSON object and nothing else as the answer"
        text = f"{wanted}{fence_advice(scope)}; {quoted_answer(scope)}"
        yield Problem("output", text, "gives no structured output", scope.last)
        return
    for difference in matcher.differences(fields, found, matcher.MatchMode.REQUIRES):
        yield Problem("output", f"in the output, {difference}", f"outputs the wrong {difference.path}", scope.last)


def _questions(answer: str) -> list[str]:
    before_marks = _MARK.split(answer)[:-1]
    return [_SENTENCE_END.split(text)[-1] for text in before_marks]


def _repeats(one: str, other: str) -> bool:
    """Whether one question has every word of the other."""
    ours, theirs = (set(re.findall(r"\w+", question.casefold())) for question in (one, other))
    return bool(ours and theirs) and (ours <= theirs or theirs <= ours)


def _count(scope: Scope) -> int:
    questions = _questions(plain(scope.end.answer))
    # Models often write a question out, and then hand it to the tool that asks it.
    if scope.end.output is not None and len(questions) == 2 and _repeats(*questions):
        return 1
    return len(questions)


def one_question(_: bool, scope: Scope) -> Iterator[Problem]:
    count = _count(scope)
    if count != 1:
        text = f"expected exactly one question, got {plural(count, 'question')}; {quoted_answer(scope)}"
        if not count:
            text += "; to accept a request with no question mark, use a `judge` rubric"
        yield Problem("one_question", text, "asks several questions" if count else "asks no question", scope.last)
