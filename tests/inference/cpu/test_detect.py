import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

from vllm_deepseek_ocr.inference.cpu import detect

is_needed = detect.is_needed.__wrapped__


def broken():
    raise RuntimeError("no driver")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def set_up(built_in=lambda: None, plugin=lambda: None, pci=()):
        entries = [
            SimpleNamespace(name="deepseek_ocr_cpu", load=lambda: lambda: "ourselves"),
            SimpleNamespace(name="other", load=lambda: plugin),
        ]
        monkeypatch.setattr(detect, "builtin_platform_plugins", {"cuda": built_in})
        monkeypatch.setattr(detect, "entry_points", lambda group: entries)
        monkeypatch.setattr(detect, "_PCI_DEVICES", tmp_path)
        for vendor, kind in pci:
            (tmp_path / kind).mkdir()
            (tmp_path / kind / "vendor").write_text(f"{vendor}\n")
            (tmp_path / kind / "class").write_text(f"{kind}\n")

    return set_up


@pytest.mark.parametrize(
    ("found", "needed"),
    [
        ({}, True),
        ({"built_in": lambda: "cuda"}, False),
        ({"plugin": lambda: "npu"}, False),
        ({"built_in": broken, "plugin": broken}, True),
    ],
)
def test_needed_only_where_nothing_else_is_found(machine, found, needed):
    machine(**found)
    assert is_needed() is needed


def test_a_plugin_that_vllm_will_not_load_does_not_count(machine, monkeypatch):
    machine(plugin=lambda: "npu")
    monkeypatch.setenv("VLLM_PLUGINS", "deepseek_ocr_cpu")
    assert is_needed()


@pytest.mark.parametrize(
    ("device", "warns"),
    [
        (("0x10de", "0x030200"), True),
        (("0x10de", "0x068000"), False),
        (("0x8086", "0x030000"), False),
    ],
)
def test_an_unusable_nvidia_card_is_warned_of(machine, monkeypatch, caplog, device, warns):
    machine(pci=[device])
    monkeypatch.setattr(detect, "logger", logging.getLogger("test"))
    assert is_needed()
    assert ("NVIDIA GPU THAT vLLM CANNOT USE" in caplog.text) is warns


@pytest.mark.full
def test_asking_changes_no_environment_variable():
    program = (
        "import os, vllm.platforms; from vllm_deepseek_ocr.plugin import cpu_platform\n"
        "os.environ.pop('TRITON_INTERPRET', None); before = dict(os.environ)\n"
        "cpu_platform(); assert dict(os.environ) == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
