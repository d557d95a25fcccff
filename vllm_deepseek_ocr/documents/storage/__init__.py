"""A folder of results, and the few operations on paths that it needs."""
