"""Blocks, pages and documents: frozen data, and its JSON."""
