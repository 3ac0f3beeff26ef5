"""The suite format: loading, fixtures, guards and checks."""
