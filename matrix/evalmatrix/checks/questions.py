"""Counting the questions in an answer."""

import re
from collections.abc import Iterator

from evalmatrix.base.comparing import plain
from evalmatrix.base.text import plural
from evalmatrix.checks.answers import quoted_answer
from evalmatrix.checks.scope import Scope
from evalmatrix.transcript import Problem

# A question mark that ends a sentence, and not one inside a URL. In scripts without spaces, a letter may follow it.
_MARK = re.compile(r"(?<![?؟])(?:\?++(?![A-Za-z0-9_=&/%])|؟++)")
_SENTENCE_END = re.compile(r"[.!\n]\s")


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
