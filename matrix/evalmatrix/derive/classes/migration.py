"""Migration twins: the same input, but the agent must make the essential calls of the good run."""

from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.derive.good_run import Segment, is_date, is_id
from evalmatrix.derive.twin import Twin, written_use
from evalmatrix.suites.drafting import LoggedCall
from evalmatrix.suites.load.inherited_expectations import limits_on_writes
from evalmatrix.suites.schema.expectations import Use


def _stated(segment: Segment, call: LoggedCall) -> JsonObject:
    """Returns the argument patterns that the case itself gives for this call, which take precedence."""
    stated: JsonObject = {}
    for expect in segment.case.expectations():
        for demand in expect.demands():
            if demand.covers(call.as_call()):
                stated |= demand.arguments
    return stated


def _is_settled(value: Json, schema: JsonObject, known: set[str]) -> bool:
    """Whether the task fixes this value, as opposed to the model choosing its wording."""
    if "default" in schema and schema["default"] == value:
        return False
    if "enum" in schema or isinstance(value, int | float):
        return True
    return (is_id(value) or is_date(value)) and words(value) <= known


def _write(segment: Segment, call: LoggedCall) -> Use:
    tool = segment.tool(call)
    if tool.rules.stub:
        return Use(call.name, {})
    known = segment.known_at(call)
    settled = {}
    for name, value in call.arguments.items():
        schema = tool.spec.parameters.get("properties", {}).get(name)
        if _is_settled(value, schema if isinstance(schema, dict) else {}, known):
            settled[name] = value
    return Use(call.name, settled | _stated(segment, call))


def _needed_reads(segment: Segment) -> list[Use]:
    """Returns the reads of a record that the case requires, or that alone gave an id to a later write."""
    uses = []
    for read in segment.reads:
        ids = segment.ids_of(read)
        is_demanded = segment.demands(read.name) and len(segment.calls_like(read.name, {})) == 1
        written = words(
            [call.arguments for call in segment.writes() if segment.reply_of(read) < segment.reply_of(call)]
        )
        is_used = any(map(is_id, segment.only_in(read, written)))
        if ids.keys() - _stated(segment, read).keys() and (is_demanded or is_used):
            uses.append(Use(read.name, ids | _stated(segment, read)))
    return uses


def same_calls(segment: Segment) -> Twin | None:
    """Makes the migration twin, or returns None if it would require no more than the original does."""
    segment = segment.widened()
    expect = segment.case.expect
    twin = Twin(segment, "The writes of the good run, and the records that it read for them.")
    if reads := _needed_reads(segment):
        twin.expect["required"] = list(map(written_use, [*expect.required, *reads]))
    writes = [call for call in segment.calls if call.result.effect]
    if writes and limits_on_writes(expect, segment.case.suite.tools).may_write is None:
        twin.expect["writes"] = [written_use(_write(segment, call)) for call in writes]
    return twin if twin.expect else None
