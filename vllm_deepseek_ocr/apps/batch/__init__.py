"""A run over many files: inputs, resuming, the report, shards and Ray."""
