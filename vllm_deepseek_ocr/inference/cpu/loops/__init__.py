"""The platform's inner loops, compiled with numba. They take NumPy arrays and need no vLLM."""
