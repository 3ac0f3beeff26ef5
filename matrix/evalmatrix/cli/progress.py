"""Progress, on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from evalmatrix.base.text import plural, printable
from evalmatrix.cli.output import note
from evalmatrix.store.records import Manifest, Row

SECONDS_BETWEEN_LINES = 10


def _totals(manifest: Manifest) -> dict[str, int | None]:
    """With `--trials auto` nobody knows."""
    unknown = manifest.auto and not manifest.replay_of
    return {
        name: None if unknown else sum(manifest.planned(name, case) for case in manifest.cases)
        for name in manifest.targets
    }


def _outcomes(seen: Counter[str]) -> str:
    return f"{seen['pass']:,} passed, {seen['fail']:,} failed, {seen['error']:,} errors"


def _lines(manifest: Manifest) -> Callable[[Row], None]:
    total = sum(filter(None, _totals(manifest).values()))
    seen, last = Counter[str](), time.monotonic()

    def watch(row: Row) -> None:
        nonlocal last
        seen[row.verdict] += 1
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES or seen.total() == total:
            last = time.monotonic()
            done = f"{seen.total():,} of {plural(total, 'trial')}" if total else plural(seen.total(), "trial")
            note(f"{done}: {_outcomes(seen)}")

    return watch


@contextmanager
def progress(manifest: Manifest) -> Iterator[Callable[[Row], None]]:
    if not sys.stderr.isatty():
        yield _lines(manifest)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    name, outcomes = (TextColumn(field, markup=False) for field in ("{task.description}", "{task.fields[outcomes]}"))
    columns = name, BarColumn(20), MofNCompleteColumn(), outcomes, TimeElapsedColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=2, redirect_stdout=False
    ) as bars:
        tasks = {
            name: (bars.add_task(printable(name), total=total, outcomes=""), Counter[str]())
            for name, total in _totals(manifest).items()
        }

        def watch(row: Row) -> None:
            task, seen = tasks[row.target]
            seen[row.verdict] += 1
            bars.update(task, advance=1, outcomes=_outcomes(seen))

        yield watch
