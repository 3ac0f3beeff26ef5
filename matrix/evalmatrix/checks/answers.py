"""Checks on what the agent said, and on how things stood at the end."""

import re
from collections.abc import Iterator

from evalmatrix.base import patterns
from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import JsonObject, leaves, parsed
from evalmatrix.base.text import clip, plural
from evalmatrix.checks.scope import Scope
from evalmatrix.suites import matcher
from evalmatrix.transcript import RUNTIME_STOPS, Problem, exchanges

# A question mark that ends a sentence, and not one inside a URL. Full-width and Arabic marks need no space after them.
_QUESTION = re.compile(r"(?<![?？؟])(?:\?++(?![\w=&/])|[？؟]++)")

_STOPS = {
    "max_turns": "the model was still calling tools when max_turns ran out",
    "budget": "the trial's budget ran out",
    "timeout": "the trial's time ran out",
    "truncated": "the reply was cut off by the output limit",
    "refused": "the model refused",
    "malformed": "the model botched a tool call, and the vendor discarded it",
    "provider_error": "the injected faults outlasted max_attempts",
}


def _said(scope: Scope) -> str:
    return f'the answer was "{clip(scope.end.answer, 200)}"' if scope.end.answer.strip() else "the answer was empty"


def status(accepted: list[str], scope: Scope) -> Iterator[Problem]:
    found = scope.end.status
    if found in accepted or (not accepted and found not in RUNTIME_STOPS):
        return
    wanted = f"expected status {' or '.join(accepted)}" if accepted else "expected the agent to finish by itself"
    why = f": {_STOPS[found]}" if found in _STOPS else ""
    named = found if re.fullmatch(r"[\w-]{1,40}", found) else "of its own"  # a status can be a model's free text
    yield Problem("status", f"{wanted}, got {clip(found, 60)}{why}", f"ends with status {named}", scope.last)


def answer_includes(texts: list[tuple[str, ...]], scope: Scope) -> Iterator[Problem]:
    answer = folded(scope.end.answer)
    for wordings in texts:
        if not any(folded(wording) in answer for wording in wordings):
            wanted = " or ".join(f'"{clip(wording, 60)}"' for wording in wordings)
            text = f"expected the answer to include {wanted}; {_said(scope)}"
            yield Problem("answer_includes", text, "leaves expected text out of the answer", scope.last)


def answer_excludes(texts: list[str], scope: Scope) -> Iterator[Problem]:
    answer = folded(scope.end.answer)
    for unwanted in texts:
        if folded(unwanted) in answer:
            text = f'expected the answer not to include "{clip(unwanted, 60)}"; {_said(scope)}'
            yield Problem("answer_excludes", text, "says what the case excludes", scope.last)


def answer_matches(expressions: list[str], scope: Scope) -> Iterator[Problem]:
    for expression in expressions:
        if not patterns.search(expression, scope.end.answer):
            text = f"expected the answer to match {clip(expression, 80)}; {_said(scope)}"
            yield Problem("answer_matches", text, "answers in another form", scope.last)


def one_question(_: bool, scope: Scope) -> Iterator[Problem]:
    if (count := len(_QUESTION.findall(scope.end.answer))) != 1:
        text = f"expected exactly one question, got {plural(count, 'question')}; {_said(scope)}"
        yield Problem("one_question", text, "asks several questions" if count else "asks no question", scope.last)


def citations(ids: list[str], scope: Scope) -> Iterator[Problem]:
    answer = scope.end.answer
    for cited in ids:
        if not re.search(rf"(?<!\w){re.escape(folded(cited))}(?!\w|[.-]\d)", folded(answer)):
            text = f"expected the answer to cite {cited}; {_said(scope)}"
            yield Problem("citations", text, "leaves out a citation", scope.last)
    if pattern := scope.case.settings.citation_pattern:
        results = (each.result for each in exchanges(scope.steps[: scope.last]) if each.result.outcome == "executed")
        returned = "\n".join(leaf for result in results for leaf in leaves(result.content))
        known = set(patterns.find_all(pattern, returned))
        for cited in dict.fromkeys(patterns.find_all(pattern, answer)):
            if cited not in known:
                text = f"the answer cites {clip(cited, 60)}, which no tool returned"
                yield Problem("citations", text, "invents a citation", scope.last)


def output(fields: JsonObject, scope: Scope) -> Iterator[Problem]:
    found = parsed(scope.end.answer) if scope.end.output is None else scope.end.output
    if not isinstance(found, dict):
        text = f"expected a turn-ending tool call, or a JSON object and nothing else as the answer; {_said(scope)}"
        yield Problem("output", text, "gives no structured output", scope.last)
        return
    for path, phrase in matcher.differences(fields, found):
        yield Problem("output", f"in the output, {phrase}", f"outputs the wrong {path}", scope.last)


def state(fields: JsonObject, scope: Scope) -> Iterator[Problem]:
    for path, phrase in matcher.differences(fields, scope.end.state):
        yield Problem("state", f"in the final state, {phrase}", f"leaves the wrong {path} in the state", scope.last)
