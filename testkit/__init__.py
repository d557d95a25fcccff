"""What tests and benchmarks share: checkpoints, documents, engines and servers. No pytest."""
