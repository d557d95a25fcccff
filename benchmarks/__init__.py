"""Run each as `python -m benchmarks.NAME`, from a checkout, with nothing else running."""

import os

os.environ["VLLM_NO_USAGE_STATS"] = "1"
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
