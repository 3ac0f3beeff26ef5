"""Stored runs, and what is concluded from them: summary, statistics, baseline and gate."""
