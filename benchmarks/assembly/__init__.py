"""How well pages are put together, and what the formats cost."""
