"""`/v1/files`: documents, jobs' requests and their answers, kept on the server."""
