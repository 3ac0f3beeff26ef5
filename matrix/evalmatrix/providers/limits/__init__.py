"""Decides when a request may be sent: rate limits, concurrency and the cost cap."""
