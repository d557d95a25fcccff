"""Speculative decoding that drafts from a page's own text, such as a PDF's text layer.

A draft is a few predicted tokens, which the model checks in one step. Its width is their number. A
slot is a request's row in vLLM's per-request tensors.
"""
