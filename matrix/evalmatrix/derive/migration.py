"""The same input, held to the good run's calls and arguments."""

import re
from collections import Counter

from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.derive.scenes import Scene, hands_off, is_id
from evalmatrix.derive.twin import Twin, written_use
from evalmatrix.suites.drafting import LoggedCall, is_prose, is_retry_key
from evalmatrix.suites.schema.expectations import Use

_FREE_TEXT = re.compile(
    r"(?i)(?:^|_)(?:query|q|search|text|question|message|note|notes|reason|summary|comment|thought|expression"
    r"|description|subject|title|body|topic|keywords?)$"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class _Golden:
    """Tells the arguments that any good run has from those that are a model's own wording."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        results = [call.result.content for call in scene.calls]
        self._given = scene.words_known_before() | words([scene.turn.user, results])

    def _is_settled(self, name: str, value: Json) -> bool:
        if isinstance(value, dict):
            return all(self._is_settled(key, item) for key, item in value.items())
        if isinstance(value, list):
            return all(self._is_settled(name, item) for item in value)
        if not isinstance(value, str):
            return value is not None
        if _FREE_TEXT.search(name) or is_prose(value) or is_retry_key(name):
            return False
        return bool(_DATE.fullmatch(value) or (value and words(value) <= self._given))

    def _stated(self, call: LoggedCall) -> JsonObject:
        """Where the case says what it accepts for an argument, it knows best."""
        stated: JsonObject = {}
        for expect in self._scene.case.expectations():
            for demand in expect.demands():
                if demand.tool == call.name and demand.covers(call.as_call()):
                    stated |= demand.arguments
        return stated

    def use(self, call: LoggedCall) -> Use:
        tool = self._scene.tool(call)
        schemas = tool.spec.parameters.get("properties", {})
        required = tool.spec.parameters.get("required", ())
        golden: JsonObject = {}
        for name, value in call.arguments.items():
            schema = schemas.get(name) if isinstance(schemas.get(name), dict) else {}
            is_optional = tool.defined and name not in required
            if is_optional and not is_id(name, value) and not tool.writes:
                continue
            if schema.get("default", ...) == value:
                continue
            if "enum" in schema or self._is_settled(name, value):
                golden[name] = value
        return Use(call.name, golden | self._stated(call))


def _is_aside(scene: Scene, call: LoggedCall, use: Use) -> bool:
    """Whether another good run might do without it."""
    if call.result.is_error:
        return True
    if use.arguments:
        return False
    tool = scene.tool(call)
    is_wording_alone = bool(call.arguments) and not tool.writes
    return is_wording_alone or hands_off(tool)


def _golden_calls(scene: Scene) -> list[tuple[LoggedCall, Use]]:
    """Not a repeat, a call that failed, or one such as `think` that the case does not ask for."""
    golden = _Golden(scene)
    found: list[tuple[LoggedCall, Use]] = []
    for call in scene.calls:
        use = golden.use(call)
        is_repeat = not call.result.effect and any(use == earlier for _, earlier in found)
        if is_repeat:
            continue
        if scene.demands(call.name) or not _is_aside(scene, call, use):
            found.append((call, use))
    return found


def _in_order(scene: Scene, golden: list[tuple[LoggedCall, Use]]) -> list[Use]:
    """Reads may come in any order, but the first write comes after a read that it needs."""
    for write, write_use in golden:
        if not write.result.effect:
            continue
        for read, read_use in golden:
            comes_first = scene.reply_of(read) < scene.reply_of(write)
            if comes_first and not read.result.effect and write.name in scene.writes_after(read):
                return [read_use, write_use]
    return []


def same_calls(scene: Scene) -> Twin | None:
    golden = _golden_calls(scene)
    if not golden:
        return None
    twin = Twin(scene, "The calls and arguments of the good run.")
    if scene.is_whole_case:
        twin.goes_like_the_original()
    twin.expect["required"] = [written_use(use) for _, use in golden]
    ordered = _in_order(scene, golden)
    if ordered:
        twin.expect.setdefault("calls", list(map(written_use, ordered)))
    effects = Counter(call.name for call in scene.writes())
    if effects:
        twin.expect.setdefault("effects", dict(effects))
    twin.forbid(scene.unused_writes())
    return twin
