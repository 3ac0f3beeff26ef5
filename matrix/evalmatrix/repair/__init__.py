"""`evalmatrix repair`: searches for an `append_prompt` that fixes a candidate, and tests it on held-out cases."""
