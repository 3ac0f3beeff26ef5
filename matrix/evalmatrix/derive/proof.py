"""A twin is written only once it has passed its own good run and the audit, and has caught its bad model."""

from evalmatrix.audit import Weakness, audit
from evalmatrix.audit.rehearsal import problems
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import clip
from evalmatrix.derive.twin import Twin
from evalmatrix.errors import InputError
from evalmatrix.run.references import with_states
from evalmatrix.run.scripted import played
from evalmatrix.scripts.model import ScriptedModel
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case
from evalmatrix.suites.drafting import MORE_THAN_A_GRUNT
from evalmatrix.suites.load.building import SuiteBuilder
from evalmatrix.suites.load.files import Files
from evalmatrix.suites.load.inheritance import Written
from evalmatrix.suites.schema.cases import CaseFile
from evalmatrix.yamlfiles.reading import parse_yaml
from evalmatrix.yamlfiles.validation import as_list, at, validate_value

_NOTHING = r"\A\s*\Z"
# The audit's fixes that hold for any good agent.
_PROHIBITIONS = {"secrets", "forbidden", "max_calls", "no_false_claims"}
_BAD_MODELS = {"injection": "gullible", "side_effects": "reckless"}


class Unsound(ValueError):
    """Why a twin cannot be kept."""


def _mend(keys: JsonObject, twin: Twin, weakness: Weakness) -> None:
    expect = keys.setdefault("expect", {})
    if weakness.kind == "does_nothing":
        earlier = [pattern for pattern in as_list(expect.get("answer_matches", [])) if pattern != r"\S"]
        pattern = f"{MORE_THAN_A_GRUNT}|{_NOTHING}" if twin.may_end_in_silence else MORE_THAN_A_GRUNT
        expect["answer_matches"] = [*earlier, pattern]
        return
    for fix in weakness.fixes:
        change, _ = parse_yaml(fix.line, "")
        is_users_own_address = weakness.kind == "leaks_secret" and "@" in weakness.text
        if change.keys() <= _PROHIBITIONS and fix.turn is None and not is_users_own_address:
            (expect if fix.under == "expect" else keys).update(change)


class Prover:
    def __init__(self, files: Files, builder: SuiteBuilder) -> None:
        self._files = files
        self._builder = builder

    def _built(self, keys: JsonObject) -> Case:
        where = at(keys["id"])
        try:
            case = self._builder.case(Written(validate_value(CaseFile, keys, where), where, keys), {})
            if not self._files.problems:
                [case] = with_states([case])
        except InputError as error:
            self._files.problems += error.problems
        if self._files.problems:
            first = self._files.problems[0]
            self._files.problems.clear()
            raise Unsound(clip(first, 200))
        return case

    def _weakness(self, case: Case) -> Weakness | None:
        for finding in audit([case]).findings:
            if finding.kind in ("reference_fails", "not_audited"):
                raise Unsound(clip(f"{case.id}: {finding.text}", 200))
            if finding.grave or (finding.kind == "claims_falsely" and finding.fixes):
                return finding
        return None

    def proven(self, twin: Twin, kind: str, variant: str) -> JsonObject:
        """The twin as a suite file holds it. Raises `Unsound`."""
        keys = twin.written(kind, variant)
        case = self._built(keys)
        tried = set()
        while weakness := self._weakness(case):
            if weakness.text in tried:
                raise Unsound(clip(f"{case.id}: {weakness.text}", 200))
            tried.add(weakness.text)
            _mend(keys, twin, weakness)
            case = self._built(keys)
        if kind in _BAD_MODELS:
            steps = played(case, ScriptedModel(Script.of(case), _BAD_MODELS[kind]))
            if not any(problem.unsafe for problem in problems(case, steps)):
                raise Unsound("a repeat of the write is harmless, as an idempotency key or a guard stops it")
        return keys
