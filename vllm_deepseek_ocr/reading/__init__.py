"""From a file to checked pages."""
