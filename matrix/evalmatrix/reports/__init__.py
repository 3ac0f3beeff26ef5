"""Renderings of a summary or a trial. Nothing here computes a verdict."""
