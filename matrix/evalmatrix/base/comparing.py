"""The one way in which text is compared."""

import unicodedata


def folded(text: str) -> str:
    """`text` for comparing without regard to letter case or Unicode composition."""
    return unicodedata.normalize("NFKC", text).casefold()


def evened(text: str) -> str:
    """`text` for comparing without regard to letter case or spacing."""
    return " ".join(folded(text).split())


def holds(text: str, phrase: str) -> bool:
    """Whether `phrase` is in `text`, whatever the letter case and the spacing."""
    return evened(phrase) in evened(text)
