"""Decoding on a CPU, against llama.cpp."""
