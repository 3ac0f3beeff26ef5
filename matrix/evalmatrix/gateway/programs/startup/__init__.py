"""A folder for an agent's PYTHONPATH."""
