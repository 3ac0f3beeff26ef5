"""The summary of a run: all the data that reports show."""
