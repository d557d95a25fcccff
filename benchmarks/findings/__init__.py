"""What checking does to readings of real pages. It needs no model."""
