"""`/v1/batch/jobs`: many requests to `/v1/ocr`, which outlive their client and the server."""
