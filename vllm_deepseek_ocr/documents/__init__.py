"""Files to pages, pages through an engine, and checked pages to files."""
