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
_GIVE = r"(?:tell|provide|share|send|give|confirm|specify|clarify|describe|enter|supply|reply with|let (?:me|us) know)"
_POLITELY = r"\b(?:please|kindly|(?:could|can|would) you|if you) (?:\w+ ){0,2}"
_AN_OFFER = r" (?:if (?:you (?:need|have)|there|I)|how (?:else|I))"
_REQUESTS = (
    rf"{_POLITELY}{_GIVE}\b(?!{_AN_OFFER})",
    r"\b(?:tell (?:me|us)|let (?:me|us) know|need to know) (?:which|what|why|when|where|whether|how m|the|your)",
    r"\b(?:I|we)(?:'ll|'d| will| would)? (?:just |first )?need (?:your|the|an? order)\b",
    r"(?:^|[.!] )(?:just )?(?:send|give|share|provide) (?:me |us )?(?:your|the)\b",
)
_REQUEST = re.compile("|".join(_REQUESTS), re.IGNORECASE)
_FILLER = re.compile(
    r"\b(?:an?|and|are|can|could|do|does|for|give|have|i|is|it|kindly|know|let|like|me|my|of|please|provide|s|share"
    r"|tell|that|the|this|to|us|was|what|which|will|would|your?)\b"
)


def _questions(answer: str) -> list[str]:
    before_marks = _MARK.split(answer)[:-1]
    return [_SENTENCE_END.split(text)[-1] for text in before_marks]


def _subject(question: str) -> set[str]:
    return set(re.findall(r"\w+", _FILLER.sub("", question.casefold())))


def _repeats(one: str, other: str) -> bool:
    """Whether two questions ask for the same thing, the one in more words."""
    ours, theirs = _subject(one), _subject(other)
    return bool(ours and theirs) and (ours <= theirs or theirs <= ours)


def _count(scope: Scope) -> int:
    answer = plain(scope.end.answer)
    questions = _questions(answer)
    if not questions:
        return 1 if _REQUEST.search(answer.replace("\n", " ")) else 0
    # Models often write a question out, and then hand it to the tool that asks it.
    if scope.end.output is not None and len(questions) == 2 and _repeats(*questions):
        return 1
    return len(questions)


def one_question(_: bool, scope: Scope) -> Iterator[Problem]:
    count = _count(scope)
    if count != 1:
        text = f"expected exactly one question, got {plural(count, 'question')}; {quoted_answer(scope)}"
        yield Problem("one_question", text, "asks several questions" if count else "asks no question", scope.last)
