"""When a request may go: rate limits, concurrency and the cost cap."""
