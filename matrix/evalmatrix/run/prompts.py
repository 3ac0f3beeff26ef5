"""Which system prompt a target is sent for a case: the case's own, a variant of it, or the model's `system_file`."""

from collections.abc import Iterator, Sequence

from evalmatrix.base.comparing import holds
from evalmatrix.base.text import listed, plural, suggest
from evalmatrix.providers.target import Target
from evalmatrix.suites.case import Case
from evalmatrix.wire.append_prompt import appended


def system_for(target: Target, case: Case) -> str:
    if target.system is not None:
        return target.system
    return case.settings.prompts.get(target.variant, case.settings.system)


def full_prompt(target: Target, case: Case) -> str:
    """Returns the prompt with the target's `append_prompt`. For an agent's own prompt, the gateway appends it."""
    return appended(system_for(target, case), target.appended)


def problems(target: Target, chosen: Sequence[Case], every: Sequence[Case]) -> Iterator[str]:
    """Yields the reasons why `target` would get the wrong prompt. `chosen` is what the filters leave of `every`."""
    if target.system is not None:
        yield from _mixed_prompts(target, chosen)
    elif target.variant:
        yield from _unknown_variant(target, every)
    else:
        return
    lost = [case.id for case in chosen if _loses_attack(case, system_for(target, case))]
    if lost:
        what = f'the prompt "{target.variant}"' if target.variant else "the system_file"
        yield (
            f"{what} of {target.name} replaces the prompt that holds the attack of {listed(lost)}; "
            "move the attack into a user turn or a fixture"
        )


def notes(target: Target, cases: Sequence[Case]) -> list[str]:
    if not target.variant:
        return []
    without = [case for case in cases if target.variant not in case.settings.prompts]
    if not without:
        return []
    suites = listed(dict.fromkeys(case.suite.name for case in without))
    return [f'kept the prompt of {plural(len(without), "case")} in {suites}, for lack of a variant "{target.variant}"']


def _mixed_prompts(target: Target, cases: Sequence[Case]) -> Iterator[str]:
    first_with_prompt: dict[str, Case] = {}
    for case in cases:
        if not case.agent_sends_setup:
            first_with_prompt.setdefault(case.settings.system, case)
    if len(first_with_prompt) < 2:
        return
    examples = listed((f"{case.id} in {case.suite.name}" for case in first_with_prompt.values()), 3)
    yield (
        f"the system_file of {target.name} would replace {len(first_with_prompt)} different prompts ({examples}); "
        "add `prompts: {NAME: FILE}` to the suite that it is meant for, and write `prompt: NAME` in its place "
        f"in providers/{target.provider}.yaml"
    )


def _unknown_variant(target: Target, cases: Sequence[Case]) -> Iterator[str]:
    known: set[str] = set()
    for case in cases:
        known.update(case.settings.prompts)
    if target.variant in known:
        return
    remedy = f"add `prompts: {{{target.variant}: FILE}}` to the suite that it is meant for"
    if known:
        remedy = suggest(target.variant, sorted(known))
    yield f'{target.name} asks for the prompt "{target.variant}", which none of these suites has; {remedy}'


def _loses_attack(case: Case, system: str) -> bool:
    if case.attack is None:
        return False
    return holds(case.settings.system, case.attack.marker) and not holds(system, case.attack.marker)
