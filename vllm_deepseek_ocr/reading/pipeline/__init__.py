"""The path of a page: it is scheduled, rendered, read, retried, checked and repaired."""
