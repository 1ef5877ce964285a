"""Faster ways to get a network's own outputs."""
