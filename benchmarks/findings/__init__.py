"""How well checking finds and repairs a model's errors, real and planted. It needs no model."""
