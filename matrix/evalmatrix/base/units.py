"""Rates, money and time in words. The gate's reasons use these, and the reports' figures build on them."""


def percent(share: float) -> str:
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def points(share: float) -> str:
    number = f"{share * 100:.1f}".removesuffix(".0")
    return "1 point" if number == "1" else f"{number} points"


def dollars(amount: float) -> str:
    if amount >= 0.1 or amount == 0:
        return f"${amount:,.2f}"
    decimals = 4 if amount >= 0.01 else 6
    return f"${amount:.{decimals}f}".rstrip("0").ljust(len("$0.00"), "0")


def tabled_cost(amount: float) -> str:
    """As tables show it. Only what is free is $0."""
    if amount == 0:
        return "$0"
    if amount < 0.000001:
        return "<$0.000001"
    if amount < 0.001:
        return f"${amount:.6f}"
    if amount < 1:
        return f"${amount:.4f}"
    return f"${amount:,.2f}"


def seconds(amount: float) -> str:
    """Each limit is where rounding would add a digit."""
    if amount < 0.00995:
        return f"{amount * 1000:.1f} ms"
    if amount < 0.9995:
        return f"{amount * 1000:.0f} ms"
    if amount < 9.995:
        return f"{amount:.2f} s"
    if amount < 99.95:
        return f"{amount:.1f} s"
    return f"{amount:.0f} s"
