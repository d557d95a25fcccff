"""Compares a model's reading with its page, and repairs it. Pure functions, with no model."""
