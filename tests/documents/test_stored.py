"""What a release has stored opens in every later one. These records are never to be regenerated."""

import json

from tests.support.command import pages_in
from vllm_deepseek_ocr.documents.settings import Settings

PICTURE = b"P5 64 64 255\n" + bytes(range(256)) * 16
PAGE = {
    "number": 1,
    "width": 64,
    "height": 64,
    "status": "recovered",
    "reason": "The model wrote nothing. In parts, it read the page.",
    "rotation": 90,
    "markdown": "# Rain",
    "raw": "# Rain",
    "blocks": [
        {"type": "heading", "boxes": [[1, 2, 30, 40]], "text": "Rain", "label": "title", "level": 1}
    ],
    "attempts": [
        {"box": [0, 0, 64, 64], "raw": "", "problem": "wrote nothing", "stronger_guard": False}
    ],
}


def test_a_page_of_format_1_is_not_read_again(run, stand_in, tmp_path, out):
    (picture := tmp_path / "a.pgm").write_bytes(PICTURE)
    key = "dd872629b1241d5a5d6e461a2aa5fe215a50d58307cda8995fee746ae29e31cc"
    record = {"format_version": 1, "key": key, "is_final": True, "page": PAGE}
    (state := out / "a.pgm/.pages").mkdir(parents=True)
    (state / "1.json").write_text(json.dumps(record))
    [document] = run(picture)
    assert (document.markdown, stand_in.seen) == ("# Rain", [])
    assert pages_in(out / "a.pgm") == [PAGE]


def test_the_settings_of_format_1_keep_their_key():
    flags = ["--max-model-len", "4096", "-tp=2", "--dtype=float32"]
    settings = Settings(task="text", mode="gundam", max_tiles=9, vllm_flags=flags)
    key = "db94ef8bedae1f5b25fba7e2c5458a977aea1aed8c59598ba92c87bc85e07b1c"
    assert settings.key("deepseek-ai/DeepSeek-OCR") == key
