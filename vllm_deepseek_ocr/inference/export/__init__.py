"""Computing embeddings and assets for other runtimes. Nothing here needs vLLM."""
