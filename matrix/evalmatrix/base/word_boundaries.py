"""Finds word and number boundaries, in text that is already normalized and in lower case."""

import re

import regex

# Scripts without spaces between words. Hangul, Arabic and Hebrew, below, have spaces but join small words to others.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_SPACED_LETTER = regex.compile(rf"(?![{UNSPACED}\p{{Hangul}}\p{{Arabic}}\p{{Hebrew}}])[\p{{L}}\p{{M}}]")

_NEGATING_PREFIX = regex.compile(r"(?<=\b(?:non|un)-)")
# A digit, a decimal point, a minus sign, or the hour before its minutes.
_NUMBER_BEFORE = regex.compile(r"(?<=\d|\d\.|(?:^|[\s(:=$€£])\.|(?:^|[\s(:=])-)|(?<=\b\d\d?:)\d\d\b")
# Letters that stand before a number without making an id of it: EUR49.90, x2, v3, 2027-03-17T10:30.
_CURRENCIES = "usd|eur|gbp|chf|jpy|cny|rmb|cad|aud|nzd|hkd|sgd|inr|brl|mxn|sek|nok|dkk|pln|czk|zar|aed|rs|rm|rp|kr|fr"
_NUMBER_PREFIX = regex.compile(rf"(?<=(?<![a-z])(?:{_CURRENCIES}|x|v)|-\d\dt)")
_NUMBER_AFTER = re.compile(r"\.?\d")
# The comma of 49,90 or 1.249,90, and not one between the items of a list.
_DECIMAL_COMMA = regex.compile(r"(?<=(?<![\d.\[]|\d,)\d+(?:\.\d{3})*),\d\d?(?![.,]?\d)")
_AMOUNT = re.compile(r"(?<![\w.-])-?\d+([.,]\d+)?$")
_MORE_ZEROS = re.compile(r"0+")
_ZERO_FRACTION = re.compile(r"[.,]00?")


def is_letter(character: str) -> bool:
    """Whether this is a letter of a script in which spaces mark every word's edges."""
    return _SPACED_LETTER.match(character) is not None


def starts_at_edge(text: str, start: int) -> bool:
    if start == 0:
        return True
    if text[start].isdigit():
        if is_letter(text[start - 1]):
            return _NUMBER_PREFIX.match(text, start) is not None
        return not (_NUMBER_BEFORE.match(text, start) or _DECIMAL_COMMA.match(text, start - 1))
    if is_letter(text[start]):
        return not (is_letter(text[start - 1]) or _NEGATING_PREFIX.match(text, start))
    return not (text[start] == "-" and text[start - 1].isalnum() and text[start + 1 : start + 2].isdigit())


def _number_goes_on(text: str, end: int) -> bool:
    return bool(_NUMBER_AFTER.match(text, end) or _DECIMAL_COMMA.match(text, end))


def ends_a_number(text: str, start: int, end: int) -> bool:
    """False if `text[start:end]` stops in the middle of a number. Zeros may follow: 49 in 49.00, 49.9 in 49.90."""
    if not text[end - 1].isdigit() or not _number_goes_on(text, end):
        return True
    amount = _AMOUNT.search(text[start:end])
    if amount is None:
        return False
    zeros = (_MORE_ZEROS if amount[1] else _ZERO_FRACTION).match(text, end)
    return zeros is not None and not _number_goes_on(text, zeros.end())


def ends_an_id(text: str, end: int) -> bool:
    """Whether an id that reaches to `end` stops there: POL-1 does not in POL-10, POL-1a or POL-1.2."""
    if end == len(text):
        return True
    return not (is_letter(text[end]) or re.match(r"[.-]?\d|_\w", text[end : end + 2]))
