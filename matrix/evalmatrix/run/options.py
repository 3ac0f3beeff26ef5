"""The options of a run, shared by the command, the Python API and the pytest plugin."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypedDict


class GateOptions(TypedDict, total=False):
    against: str | None  # judge the other targets against this one, from the same run or the baseline
    baseline: str | Path | None  # in place of results/baseline.json


class RunOptions(GateOptions, total=False):
    targets: Sequence[str]  # provider:model; left out, those of evalmatrix.yaml
    trials: int | Literal["auto"] | None
    classes: Sequence[str]
    cases: Sequence[str]  # ids or globs
    tags: Sequence[str]
    max_cost: float | None  # USD
    shard: tuple[int, int] | None  # index from 1, and count
    resume: str | None  # a run's id
    replay: str | None
    reuse: str | None
