"""The verdict on a run: policy, baseline, statistics and rules."""
