"""From a file to an upright page and its reference text, in worker processes."""
