"""Which reader a model gets, and a server that drops its tags."""

import json
import re

import pytest

from testkit.outputs import REPORT
from testkit.pdfs import write_pdf, write_report_pdf
from tests.support.real_data import real_data
from vllm_deepseek_ocr import EngineError
from vllm_deepseek_ocr.apps.cli.main import main
from vllm_deepseek_ocr.reading.families.catalog import family_for

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.mark.parametrize(
    ("model", "architecture", "name"),
    [
        ("zai-org/GLM-OCR", None, "glm-ocr"),
        ("/models/glm_ocr/", None, "glm-ocr"),
        ("datalab-to/surya-ocr-2", "Qwen3_5ForConditionalGeneration", "surya-ocr"),
        ("deepseek-ai/DeepSeek-V4-Flash-Vision-Exp", None, "deepseek-v4-vision"),
        ("/surya-ocr/DeepSeek-OCR-2", None, "deepseek-ocr"),
        ("/hub/models--ibm--Granite_Docling/snapshots/0a1b", None, "granite-docling"),
        ("/models/glm-ocr", "DeepseekOCR2ForCausalLM", "deepseek-ocr"),
        ("checkpoint-500", "GlmOcrForConditionalGeneration", "glm-ocr"),
        ("/deepseek-ocr/checkpoint", None, None),
        ("someone/deepseek-ocr-distilled", "LlavaForConditionalGeneration", None),
        ("smolvlm", "Idefics3ForConditionalGeneration", None),
    ],
)
def test_the_config_decides_and_then_the_name(model, architecture, name):
    architectures = [architecture] if architecture else []
    if name:
        assert family_for([model], architectures).name == name
    else:
        with pytest.raises(ValueError, match="--reader"):
            family_for([model], architectures)


def test_a_servers_unknown_model_needs_its_family_or_a_config_here(run, stand_in, tmp_path):
    stand_in.models, stand_in.root, pdf = ["ocr"], str(tmp_path), write_pdf(tmp_path / "a.pdf")
    with pytest.raises(ValueError, match="--reader"):
        run(pdf)
    assert run(pdf, reader="deepseek-ocr")[0].pages[0].status == "ok"
    (tmp_path / "config.json").write_text('{"architectures": ["GlmOcrForConditionalGeneration"]}')
    run(pdf)
    assert stand_in.seen[-1].prompt == "Text Recognition:"


@pytest.mark.parametrize("name", [None, 7, ""])
def test_a_server_that_does_not_name_its_model(run, stand_in, tmp_path, name):
    stand_in.models, pdf = [name], write_pdf(tmp_path / "a.pdf")
    with pytest.raises(EngineError, match="--model"):
        run(pdf)
    assert run(pdf, model="DeepSeek-OCR")[0].pages[0].status == "ok"


@pytest.mark.parametrize(("check", "status"), [(True, "recovered"), (False, "partial")])
def test_a_stripped_table_names_the_flag_and_gets_the_pdfs_cells(
    run, stand_in, tmp_path, check, status
):
    stand_in.answer = lambda seen: re.sub(r"<\|.*?\|>|</?t[rd]>", "", REPORT)
    [page] = run(pdf := write_report_pdf(tmp_path / "a.pdf"), check=check)[0].pages
    assert (page.status, "--special" in page.reason) == (status, True)
    assert ("| March | 84 |" if check else "MonthRidgeMarch84") in page.markdown
    stand_in.answer = lambda seen: REPORT
    assert "| March | 84 |" in run(pdf, check=check)[0].markdown


@pytest.mark.usefixtures("command")
def test_only_the_real_stripped_table_is_told_of(capsys):
    told = []
    for file in real_data("outputs").glob("*.txt"):
        main(["parse", str(file), "--size=999x999"])
        told += [file.name] * ("--special" in json.loads(capsys.readouterr().out).get("reason", ""))
    assert told == ["v1_llamacpp_stripped_table.txt"]
