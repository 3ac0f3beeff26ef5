"""Searching for an `append_prompt` that mends a candidate, and proving it on cases that the search never saw."""
