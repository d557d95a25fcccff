"""The models' interface to vLLM: configuration, request processing and weight loading."""
