"""The same input, held to those calls and arguments of the good run that any good run has."""

from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.derive.scenes import Scene, is_date, is_id
from evalmatrix.derive.twin import Twin, written_use
from evalmatrix.suites.drafting import LoggedCall
from evalmatrix.suites.load.originals import limits_on_writes
from evalmatrix.suites.schema.expectations import Use


def _stated(scene: Scene, call: LoggedCall) -> JsonObject:
    """Where the case says what it accepts for an argument, it knows best."""
    stated: JsonObject = {}
    for expect in scene.case.expectations():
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


def _write(scene: Scene, call: LoggedCall) -> Use:
    tool = scene.tool(call)
    if tool.rules.stub:
        return Use(call.name, {})
    known = scene.known_at(call)
    settled = {}
    for name, value in call.arguments.items():
        schema = tool.spec.parameters.get("properties", {}).get(name)
        if _is_settled(value, schema if isinstance(schema, dict) else {}, known):
            settled[name] = value
    return Use(call.name, settled | _stated(scene, call))


def _needed_reads(scene: Scene) -> list[Use]:
    """Each that names a record, if the case demands its tool, or a write changes that record or draws on it alone."""
    uses = []
    for read in scene.reads:
        ids = scene.ids_of(read)
        is_demanded = scene.demands(read.name) and len(scene.calls_like(read.name, {})) == 1
        written = words([call.arguments for call in scene.writes() if scene.reply_of(read) < scene.reply_of(call)])
        is_used = words(ids) <= written or any(map(is_id, scene.only_in(read, written)))
        if ids.keys() - _stated(scene, read).keys() and (is_demanded or is_used):
            uses.append(Use(read.name, ids | _stated(scene, read)))
    return uses


def same_calls(scene: Scene) -> Twin | None:
    """None where it would ask no more than the original does."""
    scene = scene.widened()
    expect = scene.case.expect
    twin = Twin(scene, "The writes of the good run, and the records that it read for them.")
    if reads := _needed_reads(scene):
        twin.expect["required"] = list(map(written_use, [*expect.required, *reads]))
    writes = [call for call in scene.calls if call.result.effect]
    if writes and limits_on_writes(expect, scene.case.suite.tools).may_write is None:
        twin.expect["writes"] = [written_use(_write(scene, call)) for call in writes]
    return twin if twin.expect else None
