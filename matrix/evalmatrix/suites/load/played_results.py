"""The played results that `record --run` has kept for a suite's cases. They answer where no other fixture does."""

from collections.abc import Mapping
from pathlib import Path

from evalmatrix.suites.case import Tool
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.tool_sources import RECORDED
from evalmatrix.suites.load.tools import build_fixtures
from evalmatrix.suites.schema.tools import FixtureFile
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import FileModel, Many, Text, validate, within


class PlayedFile(FileModel):
    cases: dict[Text, dict[str, Many[FixtureFile]]] = {}
    """By case and tool."""


def played_path(suite: Path) -> Path:
    return suite.with_name(f"{suite.stem}.played{RECORDED}.yaml")


class KeptResults:
    def __init__(self, files: Files, suite: SourceFile) -> None:
        self._files = files
        self._content = PlayedFile.model_construct()
        self._where = suite.where
        path = played_path(suite.path)
        if path.is_file():
            with files.collecting(suite.where):
                document = Document(path)
                self._content, self._where = validate(PlayedFile, document), document.where

    def of(self, case_id: str, tools: Mapping[str, Tool]) -> dict[str, FixtureSet]:
        """Returns a case's kept results by tool, skipping tools that no longer count as reads."""
        sets = {}
        for name, written in self._content.cases.get(case_id, {}).items():
            if name in tools and tools[name].reads:
                schema = tools[name].fixtures.schema
                place = within(self._where, "cases", case_id, name)
                fixtures = build_fixtures(written, ["played", case_id, name], schema, place, self._files.problems)
                sets[name] = FixtureSet(fixtures, schema)
        return sets
