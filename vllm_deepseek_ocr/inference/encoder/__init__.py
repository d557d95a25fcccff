"""The vision encoder of all the models. It needs torch but not vLLM."""
