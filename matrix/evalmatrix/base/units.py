"""Rates, money and time in words. The gate's reasons use these, and the reports' figures build on them."""


def percent(share: float) -> str:
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def points(share: float) -> str:
    number = f"{share * 100:.1f}".removesuffix(".0")
    return f"{number} point{'' if number == '1' else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.6f}".rstrip("0").ljust(5, "0")


def tabled_cost(amount: float) -> str:
    """As tables show it. Only what is free is $0."""
    if amount < 0.000001:
        return "<$0.000001" if amount else "$0"
    return f"${amount:,.{2 if amount >= 1 else 4 if amount >= 0.001 else 6}f}"


def seconds(amount: float) -> str:
    if amount < 0.9995:
        return f"{amount * 1000:.{1 if amount < 0.00995 else 0}f} ms"
    return f"{amount:.{2 if amount < 9.995 else 1 if amount < 99.95 else 0}f} s"
