"""The state that a case's reference leaves behind, which `state_of_reference` compares a trial's with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import JsonObject, as_text
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.run.real_tools import ToolRunner
from evalmatrix.run.scripted import play_moves, played_moves
from evalmatrix.runtime.state import ToolAnswer
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.load import tool_definitions
from evalmatrix.suites.schema.expectations import show_call
from evalmatrix.transcript import End, Exchange, Step, exchanges


def awaits_live_tools(case: Case) -> bool:
    return case.expect.state_of_reference and case.reference_state is None


def with_states(cases: Sequence[Case]) -> list[Case]:
    """Adds each case's reference state, where fixtures alone can produce it. Raises `InputError`."""
    finished = []
    problems = []
    for case in cases:
        if awaits_live_tools(case):
            steps = played_moves(case, case.reference)
            if not any(_wants_real_tool(case, each) for each in exchanges(steps)):
                problems += _problems(case, steps)
                case = replace(case, reference_state=_final_state(steps))
        finished.append(case)
    if problems:
        raise InputError(*problems)
    return finished


async def with_live_states(cases: Mapping[str, Case], tool_runner: ToolRunner) -> dict[str, Case]:
    """Adds the remaining reference states, by playing each reference once with real tools. Raises `InputError`.

    A case gets no state if its reference needs a result that has not been recorded yet.
    """
    finished = dict(cases)
    problems = []
    for case in filter(awaits_live_tools, cases.values()):
        steps = await play_moves(case, case.reference, _python_only(tool_runner, case))
        if any(_wants_real_tool(case, each) for each in exchanges(steps)):
            continue  # not recorded yet; the trials report that gap, and `record` must be free to fill it
        problems += _problems(case, steps)
        finished[case.id] = replace(case, reference_state=_final_state(steps))
    if problems:
        raise InputError(*problems)
    return finished


def _python_only(tool_runner: ToolRunner, case: Case) -> RealTools:
    """Runs only Python tools for the reference. An MCP tool cannot reach the state, so it just answers "ok"."""
    real = tool_runner.for_trial(case)

    async def run(tool: Tool, arguments: JsonObject, state: JsonObject) -> ToolAnswer | None:
        if tool.origin is None:
            return None
        if real and tool.origin.module:
            return await real(tool, arguments, state)
        return ToolAnswer({"ok": True}, done=True)

    return run


def _wants_real_tool(case: Case, exchange: Exchange) -> bool:
    return exchange.result.reason == "no_fixture" and case.offer.tools[exchange.call.name].origin is not None


def _final_state(steps: Sequence[Step]) -> JsonObject:
    end = steps[-1]
    assert isinstance(end, End)
    return end.state


def _problems(case: Case, steps: Sequence[Step]) -> list[str]:
    """Checks that the reference worked. A broken one leaves the state unchanged, which an idle agent would match."""
    broken = _why_broken(case, steps)
    if broken:
        return [f"{case.where(('reference',))}: state_of_reference needs a reference that works, but {broken}"]
    blind = _why_blind(case, steps)
    if blind:
        remedy = "give its fixtures `set` or `add`, or its Python function a parameter `state: dict` to write to"
        return [f"{case.where(('expect', 'state_of_reference'))}: {blind}; {remedy}"]
    return []


def _why_blind(case: Case, steps: Sequence[Step]) -> str:
    """Explains why the state cannot tell a good run from a bad one, as when tools keep their data in globals."""
    if _final_state(steps) != case.settings.state:
        return ""
    for call, result, _, _ in exchanges(steps):
        if result.effect and not _can_change_state(case, case.offer.tools[call.name]):
            return f"{call.name} does not change the state, so an agent that does nothing would pass"
    if not any(_can_change_state(case, tool) for tool in case.offer.tools.values()):
        return "no tool can change the state, so any agent would pass"
    return ""


def _can_change_state(case: Case, tool: Tool) -> bool:
    for fixtures in case.fixture_sets(tool.spec.name):
        if any(fixture.rules.set or fixture.rules.add for fixture in fixtures.fixtures):
            return True
    if not (tool.live and tool.origin and tool.origin.module):
        return False
    return _takes_state(tool.origin.module, tool.origin.fingerprint, tool.spec.name)


@cache
def _takes_state(path: Path, version: str, name: str) -> bool:
    """Whether a tool takes `state`. `version` is only a cache key, so that an edit of the file is noticed."""
    try:
        return tool_definitions.takes_state(tool_definitions.function_of(usercode.fresh_module(path), name))
    except ValueError:  # a framework's tool that cannot be run here
        return False


def _why_broken(case: Case, steps: Sequence[Step]) -> str:
    if not case.reference:
        return "there is none; add one"
    made = [each for each in exchanges(steps) if each.result.injected != "repeated_call"]
    written = sum(len(move.call) for move in case.reference)
    if len(made) < written:
        return f"the conversation ends after {len(made)} of its {written} calls; give it the user turns that it needs"
    last_calls = {each.call.name: each for each in made if not each.result.injected}
    for call, result, _, _ in last_calls.values():
        fails_by_design = bool(result.fixtures) or result.outcome == "proposed"
        if result.is_error and not fails_by_design:
            told = clip(as_text(result.content), 200)
            return f"{show_call(call.name, call.arguments)} gets {told}; fix that call, or its tool"
    return ""
