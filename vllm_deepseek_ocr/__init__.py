"""DeepSeek-OCR and DeepSeek-OCR-2 for vLLM."""
