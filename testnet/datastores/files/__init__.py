"""Readers of the files that people keep data in."""
