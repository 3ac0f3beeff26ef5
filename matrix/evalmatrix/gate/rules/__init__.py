"""The gate's rules. Each takes a matchup and yields findings."""
