"""The arguments of `convert`, which the first release fixed."""

import inspect
import logging
import typing

import pytest

from testkit.pdfs import page_text, write_pdf
from vllm_deepseek_ocr import convert

NOT_SET = "model server api_key reader task find prompt mode max_tiles pages password concurrency"
RELEASED = {
    **dict.fromkeys([*NOT_SET.split(), "shard", "ray_address"]),
    **dict.fromkeys(["review", "keep_orientation", "ray"], False),
    **{"drafts": True, "progress": True, "timeout": 300, "render_timeout": 120, "vllm_flags": ()},
}

EMPTY = "a.pdf: The file is empty."

pytestmark = pytest.mark.usefixtures("inline_workers", "memory_engine")


def test_the_released_arguments_keep_their_names_and_defaults():
    inputs, output, *keywords = inspect.signature(convert).parameters.values()
    assert (inputs.name, output.name) == ("inputs", "output")
    assert {keyword.name: keyword.default for keyword in keywords}.items() >= RELEASED.items()
    assert typing.get_type_hints(convert)["max_tiles"] == int | None


def test_every_argument_may_be_named_and_no_other(tmp_path, out):
    inputs = iter([write_pdf(tmp_path / "a.pdf")])
    assert convert(output=out, inputs=inputs, **RELEASED)[0].markdown == page_text(1)
    with pytest.raises(TypeError, match="colour"):
        convert(tmp_path, out, colour="red")


@pytest.mark.parametrize("progress", [True, False])
def test_the_programs_log_gets_warnings_and_the_terminal_only_with_progress(
    tmp_path, out, caplog, capsys, progress
):
    (tmp_path / "a.pdf").touch()
    convert(tmp_path / "a.pdf", out, progress=progress)
    assert [record[1:] for record in caplog.record_tuples] == [(logging.WARNING, EMPTY)]
    assert capsys.readouterr().err == f"{EMPTY}\n" * progress
