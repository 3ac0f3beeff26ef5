"""Runs on disk: writing, reading, merging, redaction, pruning and migrations."""
