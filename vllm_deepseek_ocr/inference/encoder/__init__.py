"""The vision encoder of both models. Needs torch but not vLLM."""
