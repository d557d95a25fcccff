"""The upload page at `/ocr`, and the routes behind it, which are not public."""
