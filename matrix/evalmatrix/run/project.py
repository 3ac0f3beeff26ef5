"""A project: the folder that holds `evalmatrix.yaml`, `providers/`, `suites/` and `results/`."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from msgspec.structs import replace
from pydantic import PlainValidator, WithJsonSchema

from evalmatrix.base.files import shown
from evalmatrix.errors import InputError
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.store.records import Manifest
from evalmatrix.store.redaction import MakeRedactor, Redactor, RedactSettings, salt_for
from evalmatrix.store.runs import MAX_TRIALS, Store, StoredRun
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import FileModel, Many, validate

if TYPE_CHECKING:
    from evalmatrix.gate.baseline import Baseline
    from evalmatrix.suites.case import Case
    from evalmatrix.suites.load.tool_sources import ListTools

SETTINGS_FILES = ("evalmatrix.yaml", "evalmatrix.yml")


def trial_count(value: Any) -> int | Literal["auto"]:
    word = str(value).strip().lower()
    if word == "auto":
        return "auto"
    if not (word.isdecimal() and len(word) < 9 and 1 <= int(word) <= MAX_TRIALS):
        raise ValueError(f'trials takes a whole number from 1 to {MAX_TRIALS:,}, or auto, not "{value}"')
    return int(word)


class ProjectFile(FileModel):
    targets: Many[str] = []
    """What runs without `-t`, each as `provider:model`."""
    trials: Annotated[
        int | Literal["auto"] | None,
        PlainValidator(trial_count),
        WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"const": "auto"}]}),
    ] = None
    """The default for `--trials`."""
    gate: GatePolicy = GatePolicy.model_construct()
    """Thresholds for the verdict."""
    redact: RedactSettings | None = None
    """Personal data to replace with salted hashes in all that is stored."""


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.store = Store(self.root)
        self.baseline_path = self.root / "results" / "baseline.json"

    @classmethod
    def around(cls, folder: Path | None = None) -> Self:
        """Finds the project for `folder`, by default the working directory.

        A folder with `suites/`, `providers/` or `results/runs/` is a project. Otherwise the nearest folder at or
        above it with an `evalmatrix.yaml` is used, and failing that `folder` itself.
        """
        folder = (folder or Path.cwd()).resolve()
        if any((folder / name).is_dir() for name in ("suites", "providers", "results/runs")):
            return cls(folder)
        for candidate in (folder, *folder.parents):
            if any((candidate / name).is_file() for name in SETTINGS_FILES):
                return cls(candidate)
        return cls(folder)

    @cached_property
    def settings(self) -> ProjectFile:
        paths = [self.root / name for name in SETTINGS_FILES if (self.root / name).exists()]
        if not paths:
            return ProjectFile.model_construct()
        if len(paths) > 1:
            raise InputError(f"{shown(paths[1])}: is in the same folder as {paths[0].name}; keep one of the two")
        return validate(ProjectFile, Document(paths[0]))

    def redactor(self) -> MakeRedactor | None:
        settings = self.settings.redact
        if settings is None:
            return None
        return partial(Redactor, settings, salt_for(settings, self.store))

    def redacted(self, text: str) -> str:
        """Redacts a text from outside any trial, so that it can be stored."""
        if not text:
            return text
        make = self.redactor()
        if make is None:
            return text
        return make(text).text(text)

    def fit_to_store(self, manifest: Manifest) -> Manifest:
        """Redacts the manifest's attack markers, so that they match those in the stored trials."""
        if self.settings.redact is None:
            return manifest
        cases = {}
        for case, info in manifest.cases.items():
            cases[case] = replace(info, marker=self.redacted(info.marker))
        return replace(manifest, cases=cases)

    def suite_paths(self, paths: Sequence[str | Path] = ()) -> list[Path]:
        return [Path(path) for path in paths] or [self.root / "suites"]

    def cases(self, paths: Sequence[str | Path] = (), list_tools: "ListTools | None" = None) -> "list[Case]":
        """Every case of these suites; with none named, of `suites/`."""
        from evalmatrix.suites.load.loading import load_cases

        cases = load_cases(self.suite_paths(paths), self.root, list_tools)
        if any(case.expect.state_of_reference for case in cases):
            from evalmatrix.run.reference_states import with_states

            cases = with_states(cases)
        regressions = [case for case in cases if case.bad_run]
        if regressions:
            from evalmatrix.run.scripted import refuse_uncaught

            refuse_uncaught(regressions)
        return cases

    def baseline(self, path: str | Path | None = None) -> "Baseline | None":
        """The baseline in `path`, which must exist; without a path, the project's own if it has one."""
        from evalmatrix.gate.baseline import load_baseline

        if path is None and not self.baseline_path.exists():
            return None
        return load_baseline(Path(path or self.baseline_path))

    def save_baseline(
        self, run: StoredRun, path: str | Path | None = None, targets: Sequence[str] = (), *, prompts: bool = False
    ) -> list[str]:
        """Makes `run` the baseline of `targets`, by default all the run's targets. Returns the lines to print."""
        from evalmatrix.gate.saving import save_baseline

        file = Path(path or self.baseline_path)
        return save_baseline(run, file, policy=self.settings.gate, targets=targets, root=self.root, prompts=prompts)
