"""What we add to vLLM's decoding loop."""
