"""Samples a few conversations from many, grouped by the tools that each calls. Candidates are kept on disk."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.importing.logs import Log

FEW = 20  # with no sampling option, up to this many conversations are all kept, however alike
PER_GROUP = 3
MOST_GROUPS = 20

_TABLES = """
CREATE TABLE groups (tools TEXT UNIQUE, size INTEGER, stored INTEGER);
CREATE TABLE candidates (tools TEXT, said TEXT, log BLOB);
CREATE INDEX candidates_by_group ON candidates (tools, said);
"""
_COUNT = "INSERT INTO groups VALUES (?, 1, 0) ON CONFLICT (tools) DO UPDATE SET size = size + 1 RETURNING stored"
_ALL_OF_GROUP = "SELECT rowid, log FROM candidates WHERE tools = ?"
_DISTINCT_OF_GROUP = "SELECT min(rowid), log FROM candidates WHERE tools = ? GROUP BY said ORDER BY 1"


class SampleLimits(NamedTuple):
    """The sampling options. None means the default; with none given, up to `FEW` conversations are all kept."""

    per_group: int | None = None
    groups: int | None = None
    keep_all: bool = False


class Group(NamedTuple):
    """The conversations that call the same tools in the same order."""

    tools: tuple[str, ...]
    size: int


class Sample(NamedTuple):
    logs: list[tuple[Log, Group]]  # in the order of the files
    groups: list[Group]  # those that have a log here, largest first
    conversations: int  # in all
    sequences: int  # in all


class Grouping:
    def __init__(self, database: sqlite3.Connection, limits: SampleLimits) -> None:
        self._database = database
        self._limits = limits
        self._per_group = limits.per_group or PER_GROUP
        self._most_groups = limits.groups or MOST_GROUPS
        self._count = 0
        database.executescript(_TABLES)

    def add(self, log: Log, tools: Sequence[str]) -> None:
        self._count += 1
        key = " ".join(tools)
        [stored] = self._database.execute(_COUNT, (key,)).fetchone()
        needed_anyway = self._limits.keep_all or self._count <= FEW
        if stored >= self._per_group and not needed_anyway:
            return
        said = fingerprint(log.users)
        query = "SELECT 1 FROM candidates WHERE tools = ? AND said = ?"
        is_new = self._database.execute(query, (key, said)).fetchone() is None
        if is_new:
            self._database.execute("UPDATE groups SET stored = stored + 1 WHERE tools = ?", (key,))
        if is_new or needed_anyway:
            self._database.execute("INSERT INTO candidates VALUES (?, ?, ?)", (key, said, msgspec.json.encode(log)))

    def _chosen_groups(self, every: bool) -> list[Group]:
        """Returns the largest groups, and then any group that calls a tool which those do not."""
        chosen: list[Group] = []
        covered: set[str] = set()
        for key, size in self._database.execute("SELECT tools, size FROM groups ORDER BY size DESC, rowid"):
            tools = tuple(key.split())
            if every or len(chosen) < self._most_groups or not covered.issuperset(tools):
                chosen.append(Group(tools, size))
                covered.update(tools)
        return chosen

    def selection(self) -> Sample:
        every = self._limits.keep_all or (self._count <= FEW and self._limits == SampleLimits())
        query = _ALL_OF_GROUP if every else f"{_DISTINCT_OF_GROUP} LIMIT {self._per_group}"
        groups = self._chosen_groups(every)
        numbered: dict[int, tuple[Log, Group]] = {}
        for group in groups:
            for number, stored in self._database.execute(query, (" ".join(group.tools),)):
                numbered[number] = (msgspec.json.decode(stored, type=Log), group)
        [sequences] = self._database.execute("SELECT count(*) FROM groups").fetchone()
        return Sample([numbered[number] for number in sorted(numbered)], groups, self._count, sequences)
