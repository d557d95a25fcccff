"""Loads the tables of converted documents into pandas, each with its caption and pages.

vllm-ocr convert reports/ -o out --format csv
python examples/tables.py out --caption rainfall
"""

import argparse
import json
from pathlib import Path

import pandas as pd

parser = argparse.ArgumentParser(description="Print the tables in an output folder, with sums.")
parser.add_argument("folder", type=Path)
parser.add_argument("--caption", default="", help="only tables with these words in their caption")
args = parser.parse_args()

found = args.folder.rglob("tables/index.json")
indexes = [path for path in found if path.parts[-4:-3] != ("earlier",)]
if not indexes:
    parser.error(f"{args.folder} has no tables/index.json. Convert with --format csv.")

for index in sorted(indexes):
    for table in json.loads(index.read_bytes())["tables"]:
        if args.caption.casefold() not in table["caption"].casefold():
            continue
        # The cells are as printed. Without a known decimal mark, 1,234 and 1.234 stay text.
        spelling = {
            ".": {"decimal": ".", "thousands": ","},
            ",": {"decimal": ",", "thousands": "."},
            None: {"dtype": str},
        }[table["decimal_mark"]]
        header = list(range(table["header_rows"])) or None
        frame = pd.read_csv(index.with_name(table["file"]), header=header, **spelling)
        print(f"{index.parent.parent.name}, pages {table['pages']}: {table['caption']}")
        print(frame.to_string(index=False), *table["notes"], *table["warnings"], sep="\n")
        print("Sums:", frame.sum(numeric_only=True).to_dict(), end="\n\n")
