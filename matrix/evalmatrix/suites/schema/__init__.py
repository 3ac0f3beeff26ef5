"""A suite file, as users write it."""
