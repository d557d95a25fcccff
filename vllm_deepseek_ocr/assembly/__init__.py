"""From pages to the text of a document."""
