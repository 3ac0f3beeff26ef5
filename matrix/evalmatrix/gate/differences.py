"""What differs between two runs of a target, besides how their trials went.

A report, `history`, a replay and `baseline save` all ask here.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.base.jsonvalue import JsonObject, as_text, fingerprint
from evalmatrix.base.text import clip, listed, plural
from evalmatrix.store.records import CaseInfo, TargetInfo

Subject: TypeAlias = Literal["prompt", "tools", "model", "protocol", "parameters", "user", "cases"]

_LONGEST_PARAMETER = 16  # characters


class CaseSetup(NamedTuple):
    """One case as it was run. All but `user_target` are fingerprints."""

    fingerprint: str
    prompt: str
    tools: str
    user_target: str = ""
    seen_prompts: Collection[str] = ()  # those that an agent sent, in any trial
    seen_tools: Collection[str] = ()


class Setup(NamedTuple):
    """One target as it was run."""

    protocol: str
    model: str
    params: JsonObject  # as `brief_params` gives them
    prompt: str  # fingerprint of the model's own prompt, which replaces each case's
    simulated: bool
    answered: tuple[str, ...]  # the models that answered, sorted; empty if that is not known
    cases: Mapping[str, CaseSetup]


class Difference(NamedTuple):
    subject: Subject
    text: str  # "model: gpt-6 to gpt-6-luna"
    cases: tuple[str, ...] = ()  # those that differ, if it is not the whole target that does


def brief_params(params: JsonObject) -> JsonObject:
    """Parameters fit to commit: a long value, which may hold a prompt or a credential, becomes its fingerprint."""
    brief = {}
    for key, value in params.items():
        is_long = len(as_text(value)) > _LONGEST_PARAMETER
        brief[key] = f"#{fingerprint(value)}" if is_long else value
    return brief


def case_setup(info: CaseInfo, seen_prompts: Collection[str] = (), seen_tools: Collection[str] = ()) -> CaseSetup:
    return CaseSetup(info.fingerprint, info.prompt, info.tools, info.user_target, seen_prompts, seen_tools)


def target_setup(info: TargetInfo, cases: Mapping[str, CaseSetup], answered: tuple[str, ...] = ()) -> Setup:
    return Setup(info.protocol, info.model, brief_params(info.params), info.prompt, info.simulated, answered, cases)


def differences(now: Setup, before: Setup) -> list[Difference]:
    """Only the cases that both have are looked at, so that a filter does not pose as a change."""
    return [*_of_model(now, before), *_of_parameters(now, before), *_of_cases(now, before)]


def _of_model(now: Setup, before: Setup) -> Iterator[Difference]:
    if now.model != before.model:
        yield Difference("model", f"model: {before.model} to {now.model}")
    elif now.answered and before.answered and now.answered != before.answered:
        yield Difference("model", f"the model that answered: {listed(before.answered)} to {listed(now.answered)}")
    if now.protocol != before.protocol:
        yield Difference("protocol", f"protocol: {before.protocol} to {now.protocol}")
    if now.simulated != before.simulated:
        yield Difference("model", "one side is simulated and the other is not")
    if now.prompt != before.prompt:
        yield Difference("prompt", "the model's own system prompt (`system_file`)")


def _of_parameters(now: Setup, before: Setup) -> Iterator[Difference]:
    for key in sorted(now.params.keys() | before.params.keys()):
        if now.params.get(key) != before.params.get(key):
            yield Difference("parameters", f"parameter {key}: {_parameter(before, key)} to {_parameter(now, key)}")


def _parameter(setup: Setup, key: str) -> str:
    if key not in setup.params:
        return "not set"
    return clip(as_text(setup.params[key]), 60)


def _of_cases(now: Setup, before: Setup) -> Iterator[Difference]:
    prompts_are_replaced = bool(now.prompt or before.prompt)
    found: dict[tuple[Subject, str], list[str]] = {}
    for name, case in now.cases.items():
        if name in before.cases:
            for difference in _of_case(case, before.cases[name], prompts_are_replaced):
                found.setdefault(difference, []).append(name)
    for (subject, what), names in found.items():
        yield Difference(subject, f"{what}, in {plural(len(names), 'case')}", tuple(names))


def _of_case(now: CaseSetup, before: CaseSetup, prompt_is_replaced: bool) -> Iterator[tuple[Subject, str]]:
    if now.prompt != before.prompt and not prompt_is_replaced:
        yield "prompt", "the system prompt"
    if now.tools != before.tools:
        yield "tools", "the tools' names, descriptions or schemas"
    if _none_in_common(now.seen_prompts, before.seen_prompts):
        yield "prompt", "the prompt that the agent sent"
    if _none_in_common(now.seen_tools, before.seen_tools):
        yield "tools", "the tools that the agent offered"
    if now.user_target and before.user_target and now.user_target != before.user_target:
        yield "user", f"the model that plays the user: {before.user_target} to {now.user_target}"
    if now.fingerprint != before.fingerprint:
        yield "cases", "the input or the expectations"


def _none_in_common(now: Collection[str], before: Collection[str]) -> bool:
    """An agent may send another prompt from trial to trial, as when it hands off, without having been edited."""
    return bool(now and before) and set(now).isdisjoint(before)
