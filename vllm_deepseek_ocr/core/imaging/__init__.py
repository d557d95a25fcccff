"""Turning a picture into views, the square images that the encoder reads. Needs no torch."""
