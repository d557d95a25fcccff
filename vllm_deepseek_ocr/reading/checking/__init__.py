"""Comparing a reading with its page, and repairing it. Pure functions, with no model."""
