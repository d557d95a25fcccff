"""The recorded pages as scans, with Tesseract's readings as their drafts."""

import asyncio
import io
import time
from dataclasses import replace

import numpy as np
from PIL import Image

from testkit.scans import write_scan
from vllm_deepseek_ocr.reading.pipeline.drafts import draft_of
from vllm_deepseek_ocr.reading.rendering import tesseract
from vllm_deepseek_ocr.reading.rendering.workers import WorkerPool

_DEGREES, _SECONDS = 0.5, 120


async def with_tesseracts_drafts(pages):
    """Return the pages, and how many of them Tesseract read a second on all of the host's cores."""
    if "eng" not in (tesseract.installed_languages() or ()):
        raise RuntimeError("Tesseract is not installed with English.")
    files = (write_scan(page.picture, io.BytesIO(), _DEGREES) for page in pages)
    scans, workers = [np.asarray(Image.open(file)) for file in files], WorkerPool(_SECONDS)

    def read(scans):
        jobs = (workers.run(tesseract.read, one, one.shape[::-1], "eng") for one in scans)
        return asyncio.gather(*jobs)

    # Each core gets equally many, so that none is idle at the end.
    scans += (scans * workers.count)[: -len(scans) % workers.count]
    try:
        await read([scans[0][:100]] * workers.count)  # This starts the processes.
        start = time.perf_counter()
        readings = await read(scans)
        rate = len(scans) / (time.perf_counter() - start)
    finally:
        await workers.close()
    pages = [
        replace(page, draft=draft_of(one.text, one.words, scan.shape[::-1]))
        for page, scan, one in zip(pages, scans, readings, strict=False)
    ]
    return pages, {"scans_a_second": round(rate, 2), "cores": workers.count}
