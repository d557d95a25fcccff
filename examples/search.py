"""Searches converted documents, and cites the page and box of each hit.

vllm-ocr convert scans/ -o out --format chunks --chunk-size 500
python examples/search.py out "rain in april"
"""

import argparse
import json
import re
import sqlite3
from pathlib import Path

parser = argparse.ArgumentParser(description="Search the chunks in an output folder.")
parser.add_argument("folder", type=Path)
parser.add_argument("query")
parser.add_argument("--hits", type=int, default=5)
args = parser.parse_args()

files = [path for path in args.folder.rglob("chunks.jsonl") if path.parts[-3:-2] != ("earlier",)]
if not files:
    parser.error(f"{args.folder} has no chunks.jsonl. Convert with --format chunks.")
chunks = [json.loads(line) for path in sorted(files) for line in path.read_bytes().splitlines()]

index = sqlite3.connect(":memory:")
index.execute("CREATE VIRTUAL TABLE chunks USING fts5(headings, text, tokenize=porter)")
rows = ((number, " ".join(one["headings"]), one["text"]) for number, one in enumerate(chunks))
index.executemany("INSERT INTO chunks(rowid, headings, text) VALUES (?, ?, ?)", rows)

words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", args.query)) or '""'
hits = index.execute(
    "SELECT rowid, snippet(chunks, 1, '', '', '...', 30) FROM chunks(?) ORDER BY rank LIMIT ?",
    (words, args.hits),
).fetchall()
for number, snippet in hits:
    chunk = chunks[number]
    print(" > ".join([chunk["source"], *chunk["headings"]]))
    print(*(f"  page {one['page']}, box {one['box']}" for one in chunk["boxes"]), sep="\n")
    print(f"  {' '.join(snippet.split())}\n")
if not hits:
    print("Nothing was found.")
