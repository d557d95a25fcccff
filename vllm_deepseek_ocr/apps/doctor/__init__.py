"""`vllm-ocr doctor`: whether this installation reads pages rightly, and what to do if not."""
