"""A PDF's pages, with the words and links that they show."""
