"""How a turn of a team's own agent ends: what counts as its answer, and whose fault it is if there is none."""

from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import Json, as_text, dumps, leaves, parsed
from evalmatrix.base.text import clip
from evalmatrix.gateway.model_calls import Stop
from evalmatrix.gateway.observations import Observations
from evalmatrix.gateway.session import Session
from evalmatrix.gateway.workers.base import Worker
from evalmatrix.runtime import reply_text
from evalmatrix.runtime.stage import Stage
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, End, Step, exchanges, offered_tools, target_has_replied

_NO_MODEL_CALL = (
    "the gateway saw no model call, so the target was not tested; let the agent's client take its address and key "
    "from the environment (OPENAI_BASE_URL and the like), or give them in `agent.env` as $gateway and $key"
)
_NO_CALL_FROM_TURN = (
    "the gateway saw no model call, so the target was not tested; "
    "give the agent's client turn.target.base_url and turn.target.api_key"
)


class Outcome(NamedTuple):
    """What came back from a worker."""

    value: Json = None
    failure: str = ""
    paused: bool = False  # the turn has stopped for approval
    says_it_paused: bool = False  # the agent said so itself; it was not inferred from waiting calls


def close_turn(stage: Stage, session: Session, worker: Worker, outcome: Outcome) -> End:
    """Ends the turn with the agent's answer, not its model's. Raises what stopped the run, such as `CapReached`."""
    if not _judges_fields(stage.case):
        outcome = outcome._replace(value=_unwrapped(outcome.value))
    answer = _answer(stage, worker, outcome.value)
    stop = _stop(stage, session, worker, outcome, answer)
    toolbox = stage.toolbox
    output = outcome.value if isinstance(outcome.value, dict) else toolbox.output
    has_other_turns = session.turns_begun > 1 or len(stage.case.turns) > 1
    if has_other_turns and not _replies(stage.turn_steps()) and not stop.status:
        session.observations.note("the agent answered a turn with no model call")
    status = "approval_required" if outcome.paused else toolbox.status
    end = End(stop.status or status, answer, output, toolbox.state(), stop.error, stop.waited, stop.cost)
    known = offered_tools(stage.steps)
    new = {name: schema for name, schema in session.observations.schemas.items() if name not in known}
    after_reply = stop.by_agent and target_has_replied(stage.steps)
    return stage.close(replace(end, offered=new, after_reply=after_reply), stop.status)


def _replies(steps: list[Step]) -> list[Assistant]:
    return [step for step in steps if isinstance(step, Assistant) and not step.by_agent]


def _judges_fields(case: Case) -> bool:
    return bool(case.settings.output_schema) or any(expect.output for expect in case.expectations())


def _unwrapped(value: Json) -> Json:
    """The text of an SDK's message or content blocks. Their reasoning and metadata are not said to the user."""
    content = value
    if isinstance(value, dict) and (value.get("role") == "assistant" or value.get("type") == "ai"):
        content = value.get("content")
    if isinstance(content, str):
        return content
    if not isinstance(content, list) or not content or not all(map(_is_block, content)):
        return value
    return "".join(block["text"] for block in content if block["type"] == "text")


def _is_block(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    if value.get("type") == "text":
        return isinstance(value.get("text"), str)
    return value.get("type") in ("reasoning", "thinking", "redacted_thinking")


def _answer(stage: Stage, worker: Worker, value: Json) -> str:
    output = stage.toolbox.output
    if output is not None and (worker.agent.takes_turn or not value):
        closing = reply_text.closing_words(stage.turn_steps(), output, stage.case.offer.tools)
        if closing:
            return closing
    if value is None:
        return ""
    _, answer = reply_text.split_thought(as_text(value))
    return answer


def _stop(stage: Stage, session: Session, worker: Worker, outcome: Outcome, answer: str) -> Stop:
    """Why the turn stopped, with an empty status if nothing stopped it.

    The first cause counts: an agent that crashes because the gateway refused it is not at fault.
    """
    if session.stop.done():
        reason = session.stop.result()
        if isinstance(reason, BaseException):
            raise reason
        if session.timed_out:
            return reason._replace(error=worker.with_output(reason.error))
        return reason
    if session.fault_waits:  # it gave up on an injected fault
        return Stop("provider_error", waited=sum(session.fault_waits[:-1]))
    unfinished = _unfinished_reply(stage, outcome, answer)
    if unfinished:
        return Stop(unfinished)
    problem = outcome.failure or _answer_problem(stage, worker, outcome)
    if problem:
        error = worker.with_output(_with_refusal(problem, session.observations))
        return Stop("crashed", error, by_agent=not session.observations.ends_on_refusal)
    if session.observations.ends_on_refusal and _source_of(answer, _targets_replies(stage)) is None:
        return Stop("crashed", _with_refusal("the agent's answer is not its model's", session.observations))
    missing = session.missing_input
    if missing:
        why = "no request of the agent's held the user's words, which is where the gateway adds them"
        return Stop("crashed", f"the case's {missing} never reached the model: {why}")
    return Stop(stage.spent_limit())


def _targets_replies(stage: Stage) -> list[Assistant]:
    return [reply for reply in _replies(stage.turn_steps()) if not reply.aside]


def _source_of(answer: str, replies: list[Assistant]) -> Assistant | None:
    """The model's reply that the answer ends with, even if the agent wrapped it in JSON or its own words."""
    written = folded("\n".join([answer, *leaves(parsed(answer))]))
    source = None
    furthest = (0, 0)  # where its words end, and their length
    for reply in replies:
        said = folded(reply.text)
        if not said or said not in written:
            continue
        reach = (written.rindex(said) + len(said), len(said))
        if reach >= furthest:
            source, furthest = reply, reach
    return source


def _unfinished_reply(stage: Stage, outcome: Outcome, answer: str) -> str:
    """The stop reason of a truncated or refused reply that the answer came from, or "" if the agent recovered."""
    replies = _targets_replies(stage)
    if all(reply.stop == "end" for reply in replies):
        return ""
    source = replies[-1]
    if source.stop == "end" or (source.text.strip() and not outcome.failure):
        with_tools = [reply for reply in replies if not reply.toolless]
        source = _source_of(answer, replies) or (with_tools or replies)[-1]
    return "" if source.stop == "end" else source.stop


def _answer_problem(stage: Stage, worker: Worker, outcome: Outcome) -> str:
    value = outcome.value
    if isinstance(value, str) or (value is None and (stage.toolbox.turn_ended or outcome.paused)):
        return ""
    if value is None:
        return "the agent returned None; return the answer"
    if worker.agent.takes_turn:
        return f"the agent returned {clip(dumps(value), 60)}; return the answer as text"
    return ""


def _with_refusal(problem: str, seen: Observations) -> str:
    if not seen.refusal:
        return problem
    return f"{problem}; the gateway had refused a request: {seen.refusal}"


def require_model_call(stage: Stage, seen: Observations, worker: Worker) -> None:
    """Turns a finished trial into an error if the target was never called."""
    end = stage.steps[-1]
    assert isinstance(end, End)
    replies = _replies(stage.steps)
    if _got_only_side_calls(replies):
        seen.note("the target got only requests without tools: `agent.models` sends the others to a fixed target")
    if end.error or end.status == "provider_error" or target_has_replied(stage.steps):
        return
    if not replies:
        remedy = _NO_CALL_FROM_TURN if worker.agent.takes_turn else _NO_MODEL_CALL
        problem = _with_refusal(remedy, seen)
    elif _did_the_work(replies, stage):
        problem = "`agent.models` sends the agent's main model to a fixed target, so this one was not tested; remove it"
    else:
        seen.note("a fixed target's reply, such as a guardrail's, kept the agent from calling this target")
        return
    stage.steps[-1] = replace(end, status="crashed", error=problem)


def _got_only_side_calls(replies: list[Assistant]) -> bool:
    has_calls = any(reply.calls for reply in replies)
    targets_own = [reply for reply in replies if not reply.aside]
    return has_calls and bool(targets_own) and all(reply.toolless for reply in targets_own)


def _did_the_work(replies: list[Assistant], stage: Stage) -> bool:
    answers = {step.answer.strip() for step in stage.steps if isinstance(step, End)}
    for reply in replies:
        said = reply.text.strip()
        if said and said in answers:
            return True
    return any(exchange.result.fixtures or exchange.result.effect for exchange in exchanges(stage.steps))
