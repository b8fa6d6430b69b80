"""Measuring times, storing them, and reading what the samples show."""
