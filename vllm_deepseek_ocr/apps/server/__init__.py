"""The service: Mistral's OCR, files and batch APIs, added to vLLM's HTTP server."""
