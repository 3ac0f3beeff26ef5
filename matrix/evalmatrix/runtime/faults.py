"""The provider faults that a case injects. They strike above the adapters, so they work on any target."""

from collections.abc import Sequence

from evalmatrix.suites.schema.cases import Fault
from evalmatrix.transcript import Call


class Faults:
    """One trial's faults, with how often each has yet to strike."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._faults = faults
        self._left = [fault.times for fault in faults]

    def waits_before(self, number: int) -> list[float]:
        """The wait after each failed attempt at model call `number`."""
        striking = (fault for fault in self._faults if fault.at == number and not fault.strikes_calls)
        return [fault.retry_after for fault in striking for _ in range(fault.times)]

    def strike(self, call: Call, number: int) -> str:
        """The kind of fault that strikes this call of reply `number`, if any."""
        for index, fault in enumerate(self._faults):
            if fault.strikes_calls and self._left[index] and fault.at <= number and fault.tool in (None, call.name):
                self._left[index] -= 1
                return fault.kind
        return ""
