"""Logged conversations as a draft suite."""
