"""Targets, and everything between a request and a vendor: hosts, retries, limits and prices."""
