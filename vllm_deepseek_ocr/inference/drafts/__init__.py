"""Speculative decoding, with a page's own text as the draft."""
