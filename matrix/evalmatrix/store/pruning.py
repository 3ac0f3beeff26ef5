"""Removing old runs."""

import shutil
from datetime import UTC, datetime, timedelta

from evalmatrix.base.files import shown
from evalmatrix.errors import InputError, StorageError
from evalmatrix.store.runs import MANIFEST, Store, StoredRun


def _older(store: Store, run_id: str, age: timedelta) -> bool:
    """Whether a run is older than `age`. False if its date cannot be read."""
    try:
        started = StoredRun(store.folder / run_id).manifest.started
        return datetime.now(UTC) - datetime.fromisoformat(started) > age
    except (InputError, ValueError, TypeError):
        return False


def expired(store: Store, keep: int | None, age: timedelta | None) -> list[str]:
    """Returns the runs that are older than `age` and not among the newest `keep`. A limit of None is not applied."""
    ids = store.ids()
    beyond = ids[:-keep] if keep else ids
    if age is None:
        return beyond
    return [run_id for run_id in beyond if _older(store, run_id, age)]


def remove(store: Store, run_id: str) -> None:
    """Removes a run; for a symbolic link, only the link. Raises `InputError` if the run is being written."""
    folder = store.folder / run_id
    try:
        with store.reopen(folder):
            # Without its manifest the folder is no longer a run, and nothing can resume it.
            first_to_go = folder if folder.is_symlink() else folder / MANIFEST
            first_to_go.unlink()
        if folder.exists():
            shutil.rmtree(folder)
    except OSError as error:
        raise StorageError(f"{shown(folder)}: cannot be removed: {error.strerror}") from None
