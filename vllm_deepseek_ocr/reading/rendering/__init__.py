"""From input files to upright pages, in worker processes."""
