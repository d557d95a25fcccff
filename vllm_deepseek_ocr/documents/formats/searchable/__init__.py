"""`searchable.pdf`. `font` and `document` need the extra `pdf`."""
