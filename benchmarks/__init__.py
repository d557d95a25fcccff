"""Run each as `python -m benchmarks.NAME`, from a checkout, with nothing else running."""

import os
import sys

os.environ["VLLM_NO_USAGE_STATS"] = "1"
if sys.argv[0] == "-m":  # Not when tests import a benchmark, since they read the log.
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
