"""The layout of a baseline file, chosen so that its diff can be reviewed.

Each case has three separate lines: its pass counts in the target's `cases`, its configuration in the target's `setups`,
and the figures that vary between identical runs in `timings`, at the end of the file.
"""

from collections.abc import Mapping

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps

_COUNTS = ("passed", "trials", "violations")
_VARYING = ("measures", "blocked", "unexercised", "golden_trial", "accepted")
_TABLES = ("tools", "tool_sets")


def laid_out(baseline: JsonObject) -> bytes:
    """Renders a baseline as JSON, splitting each case's object into its three lines."""
    targets, timings = {}, {}
    for name, target in sorted(baseline["targets"].items()):
        facts = {key: dumps(value) for key, value in target.items() if key != "cases"}
        counts, setups, varying = {}, {}, {}
        for case, fields in target["cases"].items():
            counts[case], setups[case], varying[case] = map(dumps, _split(fields))
        targets[name] = _object(facts | {"cases": _object(counts, 4), "setups": _object(setups, 4)}, 3)
        timings[name] = _object(varying, 3)

    sections = {"format": dumps(baseline["format"]), "targets": _object(targets, 2)}
    for table in _TABLES:
        if baseline.get(table):
            sections[table] = _object({key: dumps(value) for key, value in baseline[table].items()}, 2)
    if baseline.get("prompts"):
        sections["prompts"] = _object({key: _array(lines, 3) for key, lines in baseline["prompts"].items()}, 2)
    sections["timings"] = _object(timings, 2)
    return f"{_object(sections, 1)}\n".encode()


def _split(case: JsonObject) -> tuple[JsonObject, JsonObject, JsonObject]:
    counts = {key: value for key, value in case.items() if key in _COUNTS}
    varying = {key: value for key, value in case.items() if key in _VARYING}
    setup = {key: value for key, value in case.items() if key not in counts and key not in varying}
    return counts, setup, varying


def join_cases(baseline: JsonObject) -> None:
    """Makes each case one object again. Raises `ValueError` if its three lines do not fit together."""
    timings = _mapping(baseline.pop("timings", None), "timings")
    for name, target in _mapping(baseline.get("targets"), "targets").items():
        cases = _mapping(_mapping(target, name).get("cases"), f"the cases of {name}")
        for section, lines in {"setups": target.pop("setups", None), "timings": timings.get(name)}.items():
            if _mapping(lines, f"the {section} of {name}").keys() != cases.keys():
                raise ValueError(f"the cases of {name} and its {section} do not match")
            for case, fields in lines.items():
                cases[case] = _mapping(fields, case) | _mapping(cases[case], case)


def _mapping(value: Json, what: str) -> JsonObject:
    if not isinstance(value, dict):
        raise ValueError(f"expected an object for {what}")
    return value


def _object(entries: Mapping[str, str], depth: int) -> str:
    """One entry a line, from values that are JSON already."""
    return _lines("{", [f"{dumps(key)}: {text}" for key, text in entries.items()], "}", depth)


def _array(items: list[str], depth: int) -> str:
    return _lines("[", list(map(dumps, items)), "]", depth)


def _lines(opening: str, lines: list[str], closing: str, depth: int) -> str:
    indent = "  " * (depth - 1)
    body = ",\n".join(f"{indent}  {line}" for line in lines)
    return f"{opening}\n{body}\n{indent}{closing}"
