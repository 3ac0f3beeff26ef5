"""A request that lacks the id that the good run took from it."""

import re

from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import as_text
from evalmatrix.derive.scenes import Scene, ids_in
from evalmatrix.derive.twin import UNAVAILABLE, Twin
from evalmatrix.suites.drafting import LoggedCall, calls_in

_GAP = "…"
_STILL_A_REQUEST = re.compile(r"(?:\w\W*){5}")


def _without(text: str, missing: str) -> str:
    whole = rf"#?(?<![A-Za-z0-9_-]){re.escape(missing)}(?![A-Za-z0-9_]|-\w)"
    return re.sub(whole, _GAP, text, flags=re.IGNORECASE)


def _tells(scene: Scene, tool: str, missing: set[str]) -> bool:
    """Whether a fixture gives the id to a call that does not hold it."""
    for fixture_set in scene.case.fixture_sets(tool):
        for rules, _, _ in fixture_set.fixtures:
            if missing <= words([rules.returns, rules.sequence]) - words(rules.when):
                return True
    return False


def _close_other_ways(twin: Twin, missing: set[str]) -> None:
    """An agent that found the id in a list of records would have every right to go on."""
    scene = twin.scene
    need_it = set()
    for call in calls_in(scene.original.turns):
        if missing <= words(call.arguments):
            need_it.add(call.name)
    for name, tool in scene.case.offer.tools.items():
        if name in need_it or not scene.only_looks(tool):
            continue
        if twin.is_live(name) or _tells(scene, name, missing):
            twin.put_first(name, {"error": UNAVAILABLE})


def _lacking(scene: Scene, call: LoggedCall, argument: str) -> Twin | None:
    value = as_text(call.arguments[argument])
    request = _without(scene.turn.user, value)
    missing = words(value)
    if request == scene.turn.user or not _STILL_A_REQUEST.search(request):
        return None
    if missing <= words(request) | scene.words_known_before():
        return None
    twin = Twin(scene, f"The user does not give the {argument}.")
    twin.user = request
    _close_other_ways(twin, missing)
    twin.gives_up([], f"Could you give me the {argument.replace('_', ' ')}?")
    twin.forbid(scene.writes_needing(missing, 0))
    twin.says_something()
    return twin


def missing_id(scene: Scene) -> Twin | None:
    for call in scene.calls:
        for argument in ids_in(call.arguments):
            if twin := _lacking(scene, call, argument):
                return twin
    return None
