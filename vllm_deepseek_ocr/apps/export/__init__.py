"""The commands that write embeddings and assets for other runtimes."""
