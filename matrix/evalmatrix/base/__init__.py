"""Plumbing that knows nothing of cases, models or runs."""
