"""A platform that runs vLLM's GPU model runner where there is no accelerator."""
