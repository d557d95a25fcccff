"""What a page's pixels alone tell: its print, lines, columns and orientation."""
