"""The engines that run a model: vLLM in this process, or a server."""
