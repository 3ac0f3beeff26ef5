"""Targets, and everything between a request and a vendor: adapters, retries, limits and prices."""
