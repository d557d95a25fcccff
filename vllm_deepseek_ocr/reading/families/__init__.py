"""The model families: how each is asked to read a page, and how its answers are parsed."""
