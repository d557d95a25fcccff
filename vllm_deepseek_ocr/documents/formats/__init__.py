"""The output files, which are written from stored pages without a model. See `catalog.py`."""
