"""The `vllm-ocr` command."""
