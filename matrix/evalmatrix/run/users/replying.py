"""The user of a case with `replies`, who answers what was asked."""

from collections.abc import Sequence

from evalmatrix.base.patterns import SlowPattern
from evalmatrix.run.users import UserFailed
from evalmatrix.suites.case import Reply, first_fitting
from evalmatrix.transcript import End, Step, User


class ReplyingUser:
    def __init__(self, replies: Sequence[Reply]) -> None:
        self._unused = list(replies)

    async def speak(self, steps: Sequence[Step]) -> User | None:
        end = steps[-1]
        assert isinstance(end, End)
        try:
            reply = first_fitting(self._unused, end.answer)
        except SlowPattern as error:
            raise UserFailed(str(error)) from None
        if reply is None:
            return None
        self._unused.remove(reply)
        return User(reply.turn.user, reply=reply.number)
