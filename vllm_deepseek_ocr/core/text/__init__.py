"""A block's text: its spans, its tables and its letters."""
