"""What users run: the command line, the service and batch runs."""
