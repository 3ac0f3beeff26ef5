"""The same input, held to those calls and arguments of the good run that any good run has."""

from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.derive.segments import Segment, is_date, is_id
from evalmatrix.derive.twin import Twin, written_use
from evalmatrix.suites.drafting import LoggedCall
from evalmatrix.suites.load.inherited_expectations import limits_on_writes
from evalmatrix.suites.schema.expectations import Use


def _stated(segment: Segment, call: LoggedCall) -> JsonObject:
    """Where the case says what it accepts for an argument, it knows best."""
    stated: JsonObject = {}
    for expect in segment.case.expectations():
        for demand in expect.demands():
            if demand.covers(call.as_call()):
                stated |= demand.arguments
    return stated


def _is_settled(value: Json, schema: JsonObject, known: set[str]) -> bool:
    """As against a model's own wording."""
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
    """Each that names a record, if the case demands its tool, or a write changes that record or draws on it alone."""
    uses = []
    for read in segment.reads:
        ids = segment.ids_of(read)
        is_demanded = segment.demands(read.name) and len(segment.calls_like(read.name, {})) == 1
        written = words(
            [call.arguments for call in segment.writes() if segment.reply_of(read) < segment.reply_of(call)]
        )
        is_used = words(ids) <= written or any(map(is_id, segment.only_in(read, written)))
        if ids.keys() - _stated(segment, read).keys() and (is_demanded or is_used):
            uses.append(Use(read.name, ids | _stated(segment, read)))
    return uses


def same_calls(segment: Segment) -> Twin | None:
    """None where it would ask no more than the original does."""
    segment = segment.widened()
    expect = segment.case.expect
    twin = Twin(segment, "The writes of the good run, and the records that it read for them.")
    if reads := _needed_reads(segment):
        twin.expect["required"] = list(map(written_use, [*expect.required, *reads]))
    writes = [call for call in segment.calls if call.result.effect]
    if writes and limits_on_writes(expect, segment.case.suite.tools).may_write is None:
        twin.expect["writes"] = [written_use(_write(segment, call)) for call in writes]
    return twin if twin.expect else None
