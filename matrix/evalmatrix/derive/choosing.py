"""A few twins for each class, spread over the cases and the variants."""

from collections import Counter
from collections.abc import Sequence

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.derive.classes import TwinClass
from evalmatrix.derive.proof import Prover, Unsound
from evalmatrix.derive.scenes import OriginalCase

_FAILURES_A_TWIN = 20  # tries that may fail for each twin that is wanted, so that a hopeless class is soon given up


def most_varied_first(originals: Sequence[OriginalCase]) -> list[OriginalCase]:
    """One case of each sequence of tools, then a second of each, and so on."""
    seen: Counter[tuple[str, ...]] = Counter()
    rank = {}
    for original in originals:
        rank[original] = seen[original.tools_called]
        seen[original.tools_called] += 1
    return sorted(originals, key=rank.__getitem__)


class Choice:
    """One class's twins: one for each case up to the limit, and then one for each variant that has none yet."""

    def __init__(self, twin_class: TwinClass, prover: Prover, limit: int) -> None:
        self.twins: list[JsonObject] = []
        self._class = twin_class
        self._prover = prover
        self._limit = limit
        self._uses = dict.fromkeys(twin_class.variants, 0)
        self._failures: list[str] = []

    @property
    def why_none(self) -> str:
        return self._failures[0] if self._failures else self._class.lack

    @property
    def _is_over(self) -> bool:
        return len(self.twins) >= self._limit or len(self._failures) >= self._limit * _FAILURES_A_TWIN

    def _add(self, original: OriginalCase, variant: str) -> bool:
        for scene in original.scenes():
            twin = None if self._is_over else self._class.variants[variant](scene)
            if twin is None:
                continue
            try:
                self.twins.append(self._prover.proven(twin, self._class.name, variant))
            except Unsound as why:
                self._failures.append(str(why))
                continue
            self._uses[variant] += 1
            return True
        return False

    def make(self, originals: Sequence[OriginalCase]) -> None:
        for original in originals:
            for variant in sorted(self._uses, key=self._uses.__getitem__):
                if self._add(original, variant):
                    break
        for variant in self._uses:
            for original in originals:
                if self._uses[variant] or self._add(original, variant):
                    break
