"""The gateway: a team's own agent runs unchanged, and its model calls come here on their way to the target."""
