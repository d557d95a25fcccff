"""The repeat guard, which is our one addition to vLLM's sampling."""
