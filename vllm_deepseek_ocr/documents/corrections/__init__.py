"""People's corrections to a document's blocks."""
