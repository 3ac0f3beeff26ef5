"""What a plan checks of teams' own agents, before anything is spent."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from evalmatrix.errors import InputError
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.target import Target
from evalmatrix.suites.case import Case


def fixed_targets(cases: Iterable[Case], root: Path) -> dict[str, Target]:
    """The targets that `agent.models` names. Raises `InputError`."""
    targets: dict[str, Target] = {}
    for case in cases:
        if case.agent is None:
            continue
        for name in case.agent.rules.models.values():
            if name in targets:
                continue
            try:
                [targets[name]] = resolve_targets([name], root)
            except InputError as error:
                raise InputError(f"{case.where(())}: a target in `agent.models` cannot be used: {error}") from None
    return targets


def unsent_prompts(target: Target, cases: Iterable[Case]) -> Iterator[str]:
    """Problems for a target whose prompt or `env` cannot reach the agent, and so would be compared in name only."""
    for case in cases:
        if target.env and case.agent and case.agent.rules.gateway_port:
            yield (
                f"{target.name} has `env`, which cannot reach the running service of {case.suite.name}; "
                "start the service with `agent.command`, or run this suite on a model entry without env"
            )
            return
        if case.agent is None or case.agent.takes_turn:
            continue
        if target.system is not None or target.variant in case.settings.prompts:
            yield (
                f"{target.name} has a prompt of its own, but the agent of {case.suite.name} sends its own; "
                "change the prompt in the agent, or run this suite on a model entry without system_file or prompt"
            )
            return
