"""Replacing personal data with salted hashes."""

from evalmatrix.patterns import Regex
from evalmatrix.validation import FileModel, Many


class RedactSettings(FileModel):
    fields: Many[str] = []
    """Keys in tool arguments, results and state. Their values are replaced there and wherever else they turn up."""
    patterns: Many[Regex] = []
    """Regular expressions, replaced in every text."""
    salt_env: str = "EVALMATRIX_SALT"
    """The variable that holds the salt. Unset, a random salt is kept in results/runs/."""
