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
    """Fail above this mean cost, in USD as billed. An unknown cost is undecided."""
    max_latency_p50: Amount | None = None
    """Fail above this median, in seconds of model time a trial."""
    max_latency_p95: Amount | None = None
    """The same for the 95th percentile."""
    max_first_token_p50: Amount | None = None
    """Fail above this median time to the first token. Needs streamed replies."""
    max_first_token_p95: Amount | None = None
    """The same for the 95th percentile."""

    def _doubled(self, *keys: str) -> Self:
        doubled = {key: 2 * getattr(self, key) for key in keys if getattr(self, key) is not None}
        return self.model_copy(update=doubled)


class ClassPolicy(Thresholds):
    """Further limits for the cases of one class. The overall ones still apply."""

    tolerance: Share | None = None
    """An unproven drop in this class's pass rate beyond this is undecided."""
    accepted_drop: Share | None = None
    """A proven drop in this class's pass rate up to this size does not fail. Left out: the overall value."""
    cost_tolerance: Amount | None = None
    """The allowed rise in this class's cost: 0.2 is 20%."""
    latency_tolerance: Amount | None = None
    """The allowed rise in this class's p50 or p95, also against a stored baseline."""


class GatePolicy(Thresholds):
    """What the release gate asks of each target."""

    tolerance: Share = 0.05
    """An unproven drop in the pass rate beyond this is undecided."""
    accepted_drop: Share = 0.0
    """A proven drop up to this size does not fail."""
    cost_tolerance: Amount = 0.2
    """The allowed rise in a trial's cost at list prices: 0.2 is 20%."""
    latency_tolerance: Amount = 0.5
    """The allowed rise in p50 or p95 over another target of the same run."""
    baseline_latency_tolerance: Amount = 1.0
    """The same over a stored baseline. It is wider, since vendors' load drifts."""
    latency_floor: Amount = 0.25
    """A slowdown of fewer seconds never counts."""
    classes: dict[CaseClass, ClassPolicy] = {}
    """Further limits by class: any of these keys but `baseline_latency_tolerance` and `latency_floor`."""

    def for_accepted_result(self) -> Self:
        """Doubles the tolerances, for comparing with the last accepted result, which may be several saves old."""
        keys = "tolerance", "cost_tolerance", "latency_tolerance"
        classes = {kind: own._doubled(*keys) for kind, own in self.classes.items()}
        return self._doubled(*keys, "baseline_latency_tolerance").model_copy(update={"classes": classes})
