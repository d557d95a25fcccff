"""`convert` on a Ray cluster."""
