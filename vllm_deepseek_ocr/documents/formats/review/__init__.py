"""`review.html` for each document, and `index.html` for a run."""
