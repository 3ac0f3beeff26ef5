"""The `gate:` key of evalmatrix.yaml."""

from typing import Annotated, Self, TypeAlias

from pydantic import Field

from evalmatrix.suites.schema.classes import CaseClass
from evalmatrix.yamlfiles.validation import FileModel

Share: TypeAlias = Annotated[float, Field(ge=0, le=1, strict=True)]
Amount: TypeAlias = Annotated[float, Field(ge=0, strict=True)]


class Thresholds(FileModel):
    """Absolute limits. They hold with or without a baseline."""

    min_pass_rate: Share | None = None
    """Fail below this pass rate, from 0 to 1."""
    max_cost_per_trial: Amount | None = None
    """Fail above this mean cost of a trial, in USD as billed. An unknown cost cannot pass."""
    max_latency_p50: Amount | None = None
    """Fail when the median trial takes more seconds of model time than this."""
    max_latency_p95: Amount | None = None
    """Fail when the 95th percentile of trials takes more seconds of model time than this."""
    max_first_token_p50: Amount | None = None
    """Fail when the median trial's first reply begins after more seconds than this. Needs streamed replies."""
    max_first_token_p95: Amount | None = None
    """The same for the 95th percentile of trials."""

    def _doubled(self, *keys: str) -> Self:
        doubled = {key: 2 * getattr(self, key) for key in keys if getattr(self, key) is not None}
        return self.model_copy(update=doubled)


class ClassPolicy(Thresholds):
    """Further limits for the cases of one class. The overall ones still apply."""

    tolerance: Share | None = None
    """A drop in this class's pass rate beyond this (0.1 is 10 points) is undecided until it is proven or goes away."""
    accepted_drop: Share | None = None
    """A proven drop in this class's pass rate up to this size does not fail. Defaults to the overall setting."""
    cost_tolerance: Amount | None = None
    """How much more a trial of this class may cost than on the other side: 0.2 is 20% more."""
    latency_tolerance: Amount | None = None
    """How much slower this class's p50 or p95 may be than on the other side: 0.5 is 50% slower."""


class GatePolicy(Thresholds):
    """What the release gate asks of each target."""

    tolerance: Share = 0.05
    """A drop in the pass rate beyond this (0.05 is 5 points) is undecided until it is proven or goes away."""
    accepted_drop: Share = 0.0
    """A proven drop in the pass rate up to this size does not fail: overall, in a class or in one case."""
    cost_tolerance: Amount = 0.2
    """How much more a trial may cost than on the other side, at list prices: 0.2 is 20% more."""
    latency_tolerance: Amount = 0.5
    """How much slower p50 or p95 may be than another target of the same run: 0.5 is 50% slower."""
    baseline_latency_tolerance: Amount = 1.0
    """How much slower p50 or p95 may be than in a stored baseline. Wider, since vendors' load drifts."""
    latency_floor: Amount = 0.25
    """A slowdown of fewer seconds than this never counts."""
    classes: dict[CaseClass, ClassPolicy] = {}
    """Further limits, by class of case."""

    def for_accepted_level(self) -> Self:
        """Against the level last accepted on purpose, tolerances are twice as wide: it has outlived other baselines."""
        keys = "tolerance", "cost_tolerance", "latency_tolerance"
        classes = {kind: own._doubled(*keys) for kind, own in self.classes.items()}
        return self._doubled(*keys, "baseline_latency_tolerance").model_copy(update={"classes": classes})
