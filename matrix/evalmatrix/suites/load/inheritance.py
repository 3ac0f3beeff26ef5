"""What a case inherits: the suite's defaults and settings, and the keys of the case that it `extends`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.base.text import suggest
from evalmatrix.errors import InputError
from evalmatrix.suites import matcher
from evalmatrix.suites.load.files import Files, SourceFile, run_together
from evalmatrix.suites.load.rows import Key, read_columns, read_rows
from evalmatrix.suites.schema.cases import CaseFile
from evalmatrix.suites.schema.expectations import PROHIBITIONS, one_for_each_tool
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.yamlfiles.validation import Where, as_list, at, validate_value, within

_NEVER_INHERITED = ("id", "class", "description", "expect", "bad_run", "min_pass_rate", "tolerate_violations")
_USERS_PART = ("user", "turns", "replies", "user_goal")
_PROMPT = ("system", "system_file")


class WrittenCase(NamedTuple):
    case: CaseFile
    where: Where
    keys: JsonObject  # as they are written, over the defaults or the extended case's
    extended: "WrittenCase | None" = None


def _merged(defaults: Json, own: Json, key: str = "") -> Json:
    """Merges `own` over `defaults`. A default prohibition is added to, never replaced."""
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
    """Applies a file's or a case's settings. Groups and `state` are merged key by key, and secrets are added."""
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
            for row, place in found:
                files.problems += run_together(row, at(place), is_quoted=lambda _: True)
                rows.append((row, at(place)))
    return rows


def _over_defaults(row: Json, where: Where, defaults: JsonObject) -> WrittenCase:
    # A `same_as` case gets the default `expect` and `reference` through its original, which may override them.
    if isinstance(row, dict) and "same_as" in row:
        defaults = {key: value for key, value in defaults.items() if key not in ("expect", "reference")}
    keys = _merged(defaults, row) if defaults else row
    return WrittenCase(validate_value(CaseFile, keys, where), where, keys)


def _inherited_keys(row: JsonObject, original: WrittenCase) -> JsonObject:
    left_out = set(_NEVER_INHERITED)
    for group in (_USERS_PART, _PROMPT):
        if row.keys() & set(group) - {"replies"}:
            left_out.update(group)
    if row.get("same_outcome") is False:
        left_out.add("reference")
    if "attack" in row:
        left_out.add("attack")
    return {key: value for key, value in original.keys.items() if key not in left_out}


def extending(row: JsonObject, where: Where, original: WrittenCase) -> WrittenCase:
    """Builds a case that `extends` another, from its own keys and `_inherited_keys`. Raises `InputError`.

    The original's `expect` is added later, by `with_extended`.
    """
    inherited = _inherited_keys(row, original)
    keys = _merged(inherited, row)
    if "tags" in row and "tags" in inherited:
        keys["tags"] = [*as_list(inherited["tags"]), *as_list(row["tags"])]
    if isinstance(row.get("fixtures"), dict):
        for tool, later in inherited.get("fixtures", {}).items():
            keys["fixtures"][tool] = [*as_list(row["fixtures"].get(tool, [])), *as_list(later)]

    def place(location: Sequence[str | int]) -> str:
        """Locates a key. An inherited one is located in the original, so that a mistake there is reported once."""
        own: Json = row
        for depth, key in enumerate(location[:2]):
            if isinstance(own, dict) and key not in own:
                is_inherited = location[0] in inherited or (depth == 1 and location[0] == "expect")
                return original.where(location) if is_inherited or key == "expect" else where(location)
            own = own[key] if isinstance(own, dict) else None
        return where(location)

    return WrittenCase(validate_value(CaseFile, keys, place), place, keys, original)


class _Originals:
    """The cases that `extends` can name: the suite's own, and those of the files that it includes."""

    def __init__(self, files: Files, chain: Sequence[SourceFile]) -> None:
        self._files = files
        self._chain = chain
        self._written: dict[str, WrittenCase] = {}

    @cached_property
    def _rows(self) -> dict[str, tuple[JsonObject, Where, SourceFile, JsonObject]]:
        """Returns the raw cases by id, each with its file and that file's defaults."""
        rows = {}
        for file in self._chain:
            its_chain = self._files.chain(file.path)
            defaults = _defaults(its_chain)
            for row, where in _rows(self._files, its_chain):
                if isinstance(row, dict):
                    rows[as_text(row.get("id")).strip()] = (row, where, file, defaults)
        return rows

    def named(self, name: str, where: Where) -> WrittenCase:
        """Returns the case with this id. Raises `InputError`."""
        if name not in self._written:
            if refusal := self._refusal(name):
                raise InputError(f"{where(('extends',))}: {refusal}")
            row, its_where, _, defaults = self._rows[name]
            self._written[name] = _over_defaults(row, its_where, defaults)
        return self._written[name]

    def _refusal(self, name: str) -> str:
        if name not in self._rows:
            hint = suggest(name, [key for key, (row, *_) in self._rows.items() if "extends" not in row])
            return f'no case "{name}" is in this file or one that it includes; {hint}'
        row, _, file, _ = self._rows[name]
        if row.keys() & {"extends", "same_as"}:
            return f'"{name}" builds on another case itself; name that one'
        if file.path.parent != self._chain[-1].path.parent:
            return f'"{name}" is in another folder, from which its paths count; move this file beside {file.path.name}'
        return ""


def written_cases(files: Files, chain: Sequence[SourceFile]) -> Iterator[WrittenCase]:
    """The cases of the last file of `chain` that are well formed."""
    defaults = _defaults(chain)
    originals = _Originals(files, chain)
    for row, where in _rows(files, chain):
        with files.collecting(where):
            if isinstance(row, dict) and row.get("extends") is not None:
                yield extending(row, where, originals.named(as_text(row["extends"]), where))
            else:
                yield _over_defaults(row, where, defaults)
