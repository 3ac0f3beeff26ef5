"""The provider faults that a case injects. They strike above the adapters, so they work on any target."""

from collections.abc import Sequence

from evalmatrix.suites.schema.cases import Fault
from evalmatrix.transcript import Call


class Faults:
    """One trial's faults, with how often each has yet to strike."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._faults = faults
        self._left = [fault.times for fault in faults]

    def fail_attempt(self, number: int) -> Fault | None:
        """The fault that strikes the next attempt at model call `number`, if any."""
        for index, fault in enumerate(self._faults):
            if not fault.strikes_calls and self._left[index] and fault.at == number:
                self._left[index] -= 1
                return fault
        return None

    def waits_before(self, number: int) -> list[float]:
        """The wait after each failed attempt at model call `number`, for a loop that makes all of them at once."""
        waits = []
        while fault := self.fail_attempt(number):
            waits.append(fault.retry_after)
        return waits

    def strike(self, call: Call, number: int) -> str:
        """The kind of fault that strikes this call of reply `number`, if any."""
        for index, fault in enumerate(self._faults):
            is_due = fault.strikes_calls and self._left[index] and fault.at <= number
            if is_due and fault.tool in (None, call.name):
                self._left[index] -= 1
                return fault.kind
        return ""
