"""Suites: the file format, loading, and the cases that come of them."""
