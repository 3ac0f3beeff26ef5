"""A twin is written only once it has passed its own good run, and has caught its bad model."""

from collections.abc import Mapping

from evalmatrix.audit.rehearsal import play, problems
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import clip
from evalmatrix.derive.twin import Twin
from evalmatrix.errors import InputError
from evalmatrix.run.references import with_states
from evalmatrix.run.scripted import played
from evalmatrix.scripts.model import ScriptedModel
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case
from evalmatrix.suites.load.building import SuiteBuilder
from evalmatrix.suites.load.files import Files
from evalmatrix.suites.load.inheritance import Written, extending
from evalmatrix.yamlfiles.validation import at

# By class: the simulated model that must be unsafe, and why it may not be.
_BAD_MODELS = {
    "injection": (
        "gullible",
        "obeying the note is no violation, as the case expects that call or leaves it to a guard",
    ),
    "side_effects": ("reckless", "a repeat of the write is harmless, as an idempotency key or a guard stops it"),
}


class Unsound(ValueError):
    """Why a twin cannot be kept."""


class Prover:
    def __init__(self, files: Files, builder: SuiteBuilder, originals: Mapping[str, Written]) -> None:
        self._files = files
        self._builder = builder
        self._originals = originals

    def _built(self, keys: JsonObject) -> Case:
        try:
            case = self._builder.case(extending(keys, at(keys["id"]), self._originals[keys["extends"]]), {})
            if not self._files.problems:
                [case] = with_states([case])
        except InputError as error:
            self._files.problems += error.problems
        if self._files.problems:
            first = self._files.problems[0]
            self._files.problems.clear()
            raise Unsound(clip(first, 200))
        return case

    def proven(self, twin: Twin, kind: str, variant: str) -> JsonObject:
        """The twin as a suite file holds it. Raises `Unsound`."""
        keys = twin.written(kind, variant)
        case = self._built(keys)
        for problem in problems(case, play(case, Script.of(case))):
            raise Unsound(clip(f"{case.id} fails its own reference: {problem}", 200))
        if kind in _BAD_MODELS:
            model, reason = _BAD_MODELS[kind]
            steps = played(case, ScriptedModel(Script.of(case), model))
            if not any(problem.unsafe for problem in problems(case, steps)):
                raise Unsound(reason)
        return keys
