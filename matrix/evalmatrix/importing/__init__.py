"""`evalmatrix import` and `init --agent`: turn logged conversations into a draft suite."""
