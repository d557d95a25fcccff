"""Loads the tables of converted documents into pandas, each with its caption and pages.

vllm-ocr convert reports/ -o out --format csv
python examples/tables.py out --caption rainfall
"""

import argparse
import json
from pathlib import Path

import pandas as pd

# The cells are as printed. Left to guess, pandas makes numbers of 007 and of 12.05.2020.
NUMBERS = {
    ".": r"-?(0|[1-9]\d{0,14}|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?",
    ",": r"-?(0|[1-9]\d{0,14}|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?",
    None: r"-?(0|[1-9]\d{0,14})",  # Without a known decimal mark, 1,234 and 1.234 stay text.
}


def load(path: Path, header_rows: int, mark: str | None) -> pd.DataFrame:
    """Read a table as text, and convert the columns that hold only numbers."""
    cells = pd.read_csv(path, header=None, dtype=str, na_filter=False, skip_blank_lines=False)
    frame, names = cells[header_rows:].copy(), []
    for index, column in frame.items():
        name = " ".join(filter(None, dict.fromkeys(cells[index][:header_rows])))
        names.append(name if name and name not in names else f"{name}[{index}]")
        filled = column[column != ""]
        if len(filled) and filled.str.fullmatch(NUMBERS[mark]).all():
            plain = filled.str.replace("." if mark == "," else ",", "").str.replace(",", ".")
            frame[index] = pd.to_numeric(plain)
    return frame.set_axis(names, axis="columns")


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
        frame = load(index.with_name(table["file"]), table["header_rows"], table["decimal_mark"])
        print(f"{index.parent.parent.name}, pages {table['pages']}: {table['caption']}")
        print(frame.to_string(index=False), *table["notes"], *table["warnings"], sep="\n")
        print("Sums:", frame.sum(numeric_only=True).to_dict(), end="\n\n")
