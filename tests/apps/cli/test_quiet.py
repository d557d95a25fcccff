"""What a command shows of vLLM's log."""

import logging
import os

import pytest

from testkit.command import wait_until
from vllm_deepseek_ocr.apps.batch import progress
from vllm_deepseek_ocr.core import vllm_log


@pytest.mark.parametrize(
    ("level", "message", "is_shown"),
    [
        (logging.INFO, "Anything at all.", False),
        (
            logging.WARNING,
            "Using custom scheduler class vllm_deepseek_ocr.inference.drafts.scheduler.",
            False,
        ),
        (logging.WARNING, "Using custom scheduler class somebody.Else.", True),
        (logging.WARNING, "Our kernel for drafts is not used on this device.", True),
        (logging.ERROR, "Inductor compilation was disabled by user settings.", True),
    ],
)
def test_only_what_is_unexpected_is_shown(level, message, is_shown):
    record = logging.makeLogRecord({"levelno": level, "msg": message})
    assert vllm_log.Filter().filter(record) is is_shown


@pytest.mark.parametrize(
    ("own", "line"), [({}, "downloading a/b"), ({"VLLM_LOGGING_LEVEL": "INFO"}, "")]
)
def test_a_download_is_announced_unless_the_user_has_set_up_the_log(monkeypatch, capsys, own, line):
    monkeypatch.setattr(os, "environ", dict(own))
    vllm_log.turn_on()
    vllm_log.announce("a/b")
    assert capsys.readouterr().err == (line and f"Starting vLLM, and {line}.\n")
    assert len(os.environ) == 1


def test_a_malformed_line_raises_nothing():
    record = logging.makeLogRecord({"levelno": logging.INFO, "msg": "%d", "args": ("one",)})
    assert not vllm_log.Filter().filter(record)


def test_a_long_page_leaves_no_long_silence(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0)
    shown = progress.Progress(is_shown=True)
    shown.expect(2)
    shown.start()
    wait_until(lambda: "0/2 pages" in capsys.readouterr().err, 20)
    shown.close()
