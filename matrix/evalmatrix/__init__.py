"""Run the same agent cases on several models, and gate a release on the outcome."""
