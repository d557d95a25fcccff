"""What runs inside vLLM. It imports only `core`."""
