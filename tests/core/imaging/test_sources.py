import base64
import io

import numpy as np
import pytest

from testkit.data import data_url, pattern, saved
from vllm_deepseek_ocr.core.imaging.pictures import load_page

IMAGE = pattern(50, 30)
FILE = saved(IMAGE)
BASE64, URL = base64.b64encode(FILE).decode(), data_url(FILE)

SOURCES = {
    "bytes": FILE,
    "bytearray": bytearray(FILE),
    "open file": io.BytesIO(FILE),
    "base64": BASE64,
    "base64 in lines": base64.encodebytes(FILE).decode().replace("\n", "\r\n"),
    "URL-safe base64": base64.urlsafe_b64encode(FILE).decode().rstrip("="),
    "data URL": URL,
    "data URL of the wrong type": data_url(FILE, "application/octet-stream"),
    "OpenAI chat": {"type": "image_url", "image_url": {"url": URL, "detail": "high"}},
    "OpenAI responses": {"type": "input_image", "image_url": URL},
    "Anthropic": {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": BASE64},
    },
}


@pytest.mark.parametrize("name", SOURCES)
def test_sources(name):
    assert np.array_equal(load_page(SOURCES[name]), IMAGE)


@pytest.mark.parametrize("kind", [str, lambda path: path])
@pytest.mark.parametrize("name", ["a scan é.JPG", "no_extension"])
def test_paths(tmp_path, name, kind):
    (tmp_path / name).write_bytes(FILE)
    assert np.array_equal(load_page(kind(tmp_path / name)), IMAGE)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.png", "Cannot read missing.png: No such file"),
        ("/a/folder/that/is/not/there/at/all/scan_0001", "Cannot read /a/folder"),
        (__file__, "test_sources.py: This is not an image"),
        ("https://example.invalid/a.png", "nothing is downloaded"),
        ("data:image/png;base64,@@@", "not valid base64"),
        ({"type": "text", "text": "hello"}, "holds no image"),
        (7, "cannot be a int"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(ValueError, match=message):
        load_page(source)


def test_the_base64_of_a_jpeg_is_not_a_path():
    assert load_page(base64.b64encode(saved(IMAGE, "JPEG")).decode()).shape == (30, 50, 3)


def test_a_record_never_reads_a_local_file(tmp_path):
    (tmp_path / "a.png").write_bytes(FILE)
    for url in (str(tmp_path / "a.png"), (tmp_path / "a.png").as_uri()):
        with pytest.raises(ValueError, match="base64"):
            load_page({"image_url": {"url": url}})
