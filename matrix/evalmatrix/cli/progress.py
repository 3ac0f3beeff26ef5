"""Progress, on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalmatrix.base.text import plural, printable
from evalmatrix.cli.output import note
from evalmatrix.store.records import Manifest, Row

FIRST_PAUSE, LONGEST_PAUSE = 10, 300  # seconds between plain lines; each pause is twice the one before


@contextmanager
def progress(manifest: Manifest) -> Iterator[Callable[[Row], None]]:
    """Shows progress, and yields the function to call with each finished trial."""
    if sys.stderr.isatty():
        with _bars(manifest) as watch:
            yield watch
    else:
        yield _Lines(manifest).watch


def _planned(manifest: Manifest, target: str) -> int | None:
    """Returns the number of planned trials, or None with `--trials auto` unless the run is a replay."""
    if manifest.auto and not manifest.replay_of:
        return None
    return sum(manifest.planned(target, case) for case in manifest.cases)


def _outcomes(verdicts: Counter[str]) -> str:
    return f"{verdicts['pass']:,} passed, {verdicts['fail']:,} failed, {verdicts['error']:,} errors"


class _Lines:
    def __init__(self, manifest: Manifest) -> None:
        self._planned = sum(_planned(manifest, target) or 0 for target in manifest.targets)
        self._verdicts = Counter[str]()
        self._pause = FIRST_PAUSE
        self._last_line = time.monotonic()

    def watch(self, row: Row) -> None:
        self._verdicts[row.verdict] += 1
        done = self._verdicts.total()
        if done != self._planned and time.monotonic() - self._last_line < self._pause:
            return
        self._last_line = time.monotonic()
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        count = plural(done, "trial")
        if done <= self._planned:
            count = f"{done:,} of {plural(self._planned, 'trial')}"
        note(f"{count}: {_outcomes(self._verdicts)}")


@contextmanager
def _bars(manifest: Manifest) -> Iterator[Callable[[Row], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TextColumn("{task.fields[outcomes]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    tasks, verdicts, planned = {}, {}, {}
    for target in manifest.targets:
        planned[target] = _planned(manifest, target)
        tasks[target] = bars.add_task(printable(target), total=planned[target], outcomes="")
        verdicts[target] = Counter[str]()

    def watch(row: Row) -> None:
        seen, total = verdicts[row.target], planned[row.target]
        seen[row.verdict] += 1
        if total is not None:
            total = max(total, seen.total())  # trials may be added to reach a verdict
        bars.update(tasks[row.target], advance=1, total=total, outcomes=_outcomes(seen))

    with bars:
        yield watch
