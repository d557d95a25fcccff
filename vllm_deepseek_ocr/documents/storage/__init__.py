"""How a document's pages are stored, on a disk or in a bucket."""
