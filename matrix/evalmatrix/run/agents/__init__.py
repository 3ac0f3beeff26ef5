"""What answers a user's turn: the built-in loop, or a team's own agent."""
