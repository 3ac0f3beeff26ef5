"""The processes in which an agent runs: one kind of worker for each way to reach it, and the pool that keeps them."""
