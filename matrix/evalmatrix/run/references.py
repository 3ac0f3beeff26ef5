"""The state that a case's reference leaves behind, which `state_of_reference` compares a trial's with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalmatrix.base.jsonvalue import JsonObject, as_text
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.run.real_tools import Workshop
from evalmatrix.run.scripted import play_moves, played_moves
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.runtime.world import ToolAnswer
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.schema.expectations import show_call
from evalmatrix.transcript import End, Exchange, Step, exchanges


def awaits_live_tools(case: Case) -> bool:
    return case.expect.state_of_reference and case.reference_state is None


def with_states(cases: Sequence[Case]) -> list[Case]:
    """Each with its reference's state, where fixtures alone can give it. Raises `InputError`."""
    finished = []
    problems = []
    for case in cases:
        if awaits_live_tools(case):
            steps = played_moves(case, case.reference)
            if not any(_wants_real_tool(case, each) for each in exchanges(steps)):
                problems += _problems(case, steps)
                case = _with_state(case, steps)
        finished.append(case)
    if problems:
        raise InputError(*problems)
    return finished


async def with_live_states(cases: Mapping[str, Case], workshop: Workshop) -> dict[str, Case]:
    """The same for the rest, whose references are each played once with the real tools. Raises `InputError`."""
    finished = dict(cases)
    problems = []
    for case in filter(awaits_live_tools, cases.values()):
        steps = await play_moves(case, case.reference, _python_only(workshop, case))
        if any(_wants_real_tool(case, each) for each in exchanges(steps)):
            continue  # not recorded yet; the trials report that gap, and `record` must be free to fill it
        problems += _problems(case, steps)
        finished[case.id] = _with_state(case, steps)
    if problems:
        raise InputError(*problems)
    return finished


def _python_only(workshop: Workshop, case: Case) -> RealTools:
    """A tool in another process cannot reach the state, so nothing is gained by letting the reference write there."""
    real = workshop.for_trial(case)

    async def run(tool: Tool, arguments: JsonObject, state: JsonObject) -> ToolAnswer | None:
        if tool.origin is None:
            return None
        if real and tool.origin.module:
            return await real(tool, arguments, state)
        return ToolAnswer({"ok": True}, done=True)

    return run


def _wants_real_tool(case: Case, exchange: Exchange) -> bool:
    if exchange.result.reason != "no_fixture":
        return False
    name = exchange.call.name
    tool = case.offer.tools[name]
    run_by_agent = case.agent is not None and (tool.rules.live or case.agent.rules.runs(name))
    return tool.origin is not None or run_by_agent


def _with_state(case: Case, steps: Sequence[Step]) -> Case:
    end = steps[-1]
    assert isinstance(end, End)
    return replace(case, reference_state=end.state)


def _problems(case: Case, steps: Sequence[Step]) -> list[str]:
    """A reference that breaks leaves the state as it was, which an agent that does nothing would match."""
    reason = _why_broken(case, steps)
    if not reason:
        return []
    return [f"{case.where(('reference',))}: state_of_reference needs a reference that works, but {reason}"]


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
            return f"{show_call(call.name, call.arguments)} gets {told}; mend that call, or its tool"
    return ""
