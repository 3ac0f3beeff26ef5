"""The one loop over a case's user turns, whatever answers them."""

from typing import Protocol

from evalmatrix.runtime.stage import Stage
from evalmatrix.transcript import End, Step, User


class Agent(Protocol):
    async def answer(self, user: User) -> End:
        """Play one turn on the stage, and close it with `Stage.end`. Raises only `CapReached`."""


async def converse(stage: Stage, agent: Agent) -> list[Step]:
    """The trace. If this raises, `stage.steps` holds what had happened."""
    for turn in stage.case.turns:
        await agent.answer(stage.begin(turn))
        if stage.stopped:
            break
    return stage.steps
