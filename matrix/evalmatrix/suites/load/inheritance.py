"""What a case takes from elsewhere: the suite's defaults and settings, and its twin."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.suites import matcher
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.rows import Key, read_columns, read_rows
from evalmatrix.suites.schema.cases import CaseFile
from evalmatrix.suites.schema.expectations import PROHIBITIONS, one_for_each_tool
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.yamlfiles.validation import Where, at, validate_value, within


class Written(NamedTuple):
    case: CaseFile
    where: Where
    keys: JsonObject  # as they are written, over the defaults


def _merged(defaults: Json, own: Json, key: str = "") -> Json:
    """`own` over `defaults`. A default prohibition is added to, never replaced."""
    if key in (*PROHIBITIONS, "secrets") and defaults is not None and own is not None:
        return [*one_for_each_tool(own), *one_for_each_tool(defaults)]
    if not (isinstance(defaults, dict) and isinstance(own, dict)):
        return own
    if key == "output_schema" or matcher.operator_of(own):
        return own
    merged = dict(defaults)
    for name, value in own.items():
        meaning = "" if key == "state" else name  # a field of the state may have any name
        merged[name] = _merged(defaults.get(name), value, meaning)
    return merged


def overridden(settings: Settings, own: Mapping[str, Any]) -> Settings:
    """Groups of settings change key by key, and secrets add up."""
    if not own:
        return settings
    update = dict(own)
    if "system" in own and "prompts" not in own:
        update["prompts"] = {}  # they were variants of the prompt that this one replaces
    elif "prompts" in own and "system" not in own:
        update["prompts"] = settings.prompts | own["prompts"]
    for group in own.keys() & {"timeouts", "budget", "guards"}:
        changed = {name: getattr(own[group], name) for name in own[group].model_fields_set}
        update[group] = getattr(settings, group).model_copy(update=changed)
    if "secrets" in own:
        update["secrets"] = settings.secrets + own["secrets"]
    if "state" in own:
        update["state"] = settings.state | own["state"]
    return settings.model_copy(update=update)


def _defaults(chain: Sequence[SourceFile]) -> JsonObject:
    defaults: JsonObject = {}
    for file in chain:
        if not file.content.include_defaults:
            defaults = {}
        defaults = _merged(defaults, file.content.defaults)
    return defaults


def _rows(files: Files, chain: Sequence[SourceFile]) -> list[tuple[Json, Where]]:
    file = chain[-1]
    rows = [(row, within(file.where, "cases", index)) for index, row in enumerate(file.content.cases)]
    columns: dict[str, Key] = {}
    for each in chain:
        with files.collecting(each.where, "columns"):
            columns |= read_columns(each.content.columns)
    for index, name in enumerate(file.content.cases_from):
        with files.collecting(file.where, "cases_from", index):
            found = list(read_rows(files.find(name, file.path.parent), columns))
            if not found:
                raise ValueError(f"{name} holds no cases; add one, or remove it here")
            rows += [(row, at(place)) for row, place in found]
    return rows


def written_cases(files: Files, chain: Sequence[SourceFile]) -> Iterator[Written]:
    """The cases of the last file of `chain` that are well formed."""
    defaults = _defaults(chain)
    # A twin gets these through its original, whose own keys the defaults must not override.
    for_twins = {key: value for key, value in defaults.items() if key not in ("expect", "reference")}
    for row, where in _rows(files, chain):
        with files.collecting(where):
            under = for_twins if isinstance(row, dict) and "same_as" in row else defaults
            keys = _merged(under, row) if under else row
            yield Written(validate_value(CaseFile, keys, where), where, keys)
