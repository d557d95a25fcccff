"""`make demo`: convert sample.pdf with `vllm-ocr convert`, and print its Markdown."""

import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

SAMPLE = Path(__file__).with_name("sample.pdf")
MODEL = "deepseek-ai/DeepSeek-OCR"
FALLBACK = "ibm-granite/granite-docling-258M"


def choose_model() -> str:
    print(f"Downloading {MODEL}, unless it is here already.", flush=True)
    try:
        snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"])
    except Exception as error:  # The hub and its HTTP client have no error class in common.
        print(f"Cannot download {MODEL} ({type(error).__name__}); going on with {FALLBACK}.")
        return FALLBACK
    return MODEL


def main() -> int:
    output = Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output")
    model, program = choose_model(), Path(sys.executable).with_name("vllm-ocr")
    print(f"Converting {SAMPLE.name} with {model}. On a CPU this takes a few minutes.", flush=True)
    command = [program, "convert", SAMPLE, "-o", output, "--model", model, "--review"]
    code = subprocess.run(command).returncode
    if code in (0, 1) and (result := output / SAMPLE.name / "document.md").exists():
        print(f"\n{result.read_text()}\nOpen {result.with_name('review.html')} to check it.")
    return code


if __name__ == "__main__":
    sys.exit(main())
