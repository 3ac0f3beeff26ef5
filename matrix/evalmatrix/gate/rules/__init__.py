"""The gate's rules. Each takes a `Comparison` and yields findings."""
