"""The models as vLLM sees them."""
