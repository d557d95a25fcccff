"""What is written from stored readings. No model is needed."""
