"""A model's list prices, as runs and baselines store them."""

from evalmatrix.transcript import Record


class Rates(Record, frozen=True, kw_only=True):
    """USD per million tokens, for a request below any long-context tier."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    vendor: str = ""  # genai-prices' provider id; empty when the provider file sets the price
    matched: str = ""  # genai-prices' model id
    date: str = ""  # ISO date on which these prices held
    options: tuple[tuple[str, str], ...] = ()  # the params that changed the price, such as ("service_tier", "flex")
