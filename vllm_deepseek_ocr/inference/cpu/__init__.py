"""A vLLM platform that runs its GPU model runner on a machine with no accelerator."""
