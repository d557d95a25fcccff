"""Extracts each invoice's fields, and says where each is printed.

python examples/fields.py invoices/ out --extract-server http://localhost:8001/v1
"""

import argparse
import json
from pathlib import Path

from vllm_deepseek_ocr import convert

parser = argparse.ArgumentParser(description="Extract the fields of invoice.json.")
parser.add_argument("input", type=Path)
parser.add_argument("output", type=Path)
parser.add_argument("--extract-server", required=True, help="an OpenAI-compatible language model")
parser.add_argument("--server", help="a server that reads the pages; by default, this machine does")
args = parser.parse_args()

schema = Path(__file__).with_name("invoice.json")
servers = {"server": args.server, "extract_server": args.extract_server}
for document in convert(args.input, args.output, extract=schema, progress=False, **servers):
    print(document.source)
    if document.error or document.problems:
        print(" ", document.error or " ".join(document.problems))
        continue
    found = json.loads(Path(document.folder, "extracted.json").read_bytes())
    for name, value in found["data"].items():
        if place := found["evidence"].get(f"/{name}"):
            print(f"  {name}: {value!r}, on page {place['page']} at {place['box']}")
        elif value is not None:
            print(f"  {name}: {value!r}, which no page supports")
