"""`/v1/ocr`: whole documents through a running server, in Mistral's terms."""
