"""Scripted models behind the four wire protocols, on loopback."""
