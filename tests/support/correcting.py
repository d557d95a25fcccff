"""Corrections files, as people and the review page write them."""

import json
import os
import uuid

from testkit.pdfs import page_text


def entry(page, text, was=None, **fields):
    """For the first block of a page. By default the page's mark is its number."""
    was = page_text(page) if was is None else was
    return {"page": page, "block": f"p{page}-b1", "was": was, "text": text, **fields}


def change(page, text, made_on=None, was=None, **fields):
    """As the review page makes it."""
    one = entry(page, text, was, id=uuid.uuid4().hex, **fields)
    return one | {"made_on": one["was"] if made_on is None else made_on}


def correct(folder, page, text, encoding="utf-8"):
    """By hand."""
    content = json.dumps({"corrections": [entry(page, text)]})
    (folder / "corrections.json").write_text(content, encoding)


def saver(folder):
    """Give what saves files for the document as it is now, each later than all before it."""
    info = json.loads((folder / "document.json").read_text())
    about = {"format_version": 1, "source": info["source"], "sha256": info["sha256"]}

    def save(*entries, name="corrections.json", to=folder):
        later = max(file.stat().st_mtime for file in to.iterdir()) + 1
        (to / name).write_text(json.dumps(about | {"corrections": entries}))
        os.utime(to / name, (later, later))

    return save
