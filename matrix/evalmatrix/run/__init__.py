"""Running trials: the plan, the agent loop and the scheduler."""
