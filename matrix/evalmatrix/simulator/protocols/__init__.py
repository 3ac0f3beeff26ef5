"""The vendors' side of each wire protocol: what it refuses, and how it answers."""
