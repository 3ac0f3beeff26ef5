"""The user of a case with `replies`, who answers what was asked."""

from collections.abc import Sequence

from evalmatrix.base.patterns import SlowPattern
from evalmatrix.run.users import Speaker, UserFailed
from evalmatrix.suites.case import Reply, first_fitting
from evalmatrix.transcript import End, Step, User


class ReplyingUser:
    def __init__(self, replies: Sequence[Reply], played: Speaker | None = None) -> None:
        """`played` speaks where no reply fits."""
        self._unused = list(replies)
        self._played = played

    async def speak(self, steps: Sequence[Step]) -> User | None:
        reply = self._fitting(steps)
        if reply is None:
            return await self._played.speak(steps) if self._played else None
        self._unused.remove(reply)
        return User(reply.turn.user, reply=reply.number)

    def _fitting(self, steps: Sequence[Step]) -> Reply | None:
        if not steps:
            return None
        end = steps[-1]
        assert isinstance(end, End)
        try:
            return first_fitting(self._unused, end.answer)
        except SlowPattern as error:
            raise UserFailed(str(error)) from None
