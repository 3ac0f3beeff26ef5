"""Suites: the file format, its loader, and the resulting `Case` objects."""
