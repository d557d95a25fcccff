"""Making one document of pages: running headers, joins, headings and links. See `whole.py`."""
