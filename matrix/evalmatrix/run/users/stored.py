"""The played user of a replay, who says what was said in the stored trial."""

from collections.abc import Sequence

from evalmatrix.run.users import UserFailed
from evalmatrix.store.records import Trial
from evalmatrix.transcript import RUNTIME_STOPS, End, Step, User


class StoredUser:
    def __init__(self, trial: Trial | None, changed: str) -> None:
        """`changed` says why the stored words no longer hold, if they do not."""
        self._steps = trial.transcript if trial else ()
        self._changed = changed if trial else "the stored run has no such trial"

    async def speak(self, steps: Sequence[Step]) -> User | None:
        if self._changed:
            raise _stale(self._changed)
        said = [step for step in self._steps if isinstance(step, User)]
        turn = sum(isinstance(step, User) for step in steps)
        if turn < len(said):
            return User(said[turn].text, played_by=said[turn].played_by)
        end = self._steps[-1]
        if isinstance(end, End) and end.status in RUNTIME_STOPS:
            raise _stale("the stored trial stopped before its user had finished")
        return None


def _stale(why: str) -> UserFailed:
    return UserFailed(f"stale: {why}; make a new run to replay")
