"""What is written from stored readings: Markdown, JSON and the review page. No model is needed."""
