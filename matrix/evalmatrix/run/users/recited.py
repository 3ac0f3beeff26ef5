"""A played user whose words are known in advance, from a reference or a stored trial."""

from collections.abc import Iterable, Sequence

from evalmatrix.transcript import Step, User


class RecitedUser:
    """Says the line for each turn, whatever the agent has answered."""

    def __init__(self, lines: Iterable[str], played_by: str) -> None:
        """`lines` has one for every turn of the conversation, those that the case writes out included."""
        self._lines = list(lines)
        self._played_by = played_by

    async def speak(self, steps: Sequence[Step]) -> User | None:
        turn = sum(isinstance(step, User) for step in steps)
        if turn >= len(self._lines):
            return None
        return User(self._lines[turn], played_by=self._played_by)
