"""What reads a page: vLLM in this process, or a server."""
