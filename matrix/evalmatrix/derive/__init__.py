"""Twins of ordinary cases in the other six classes."""
