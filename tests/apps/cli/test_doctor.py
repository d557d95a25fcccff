"""`vllm-ocr doctor`."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest
from huggingface_hub import hf_hub_download

from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.command import vllm_ocr
from testkit.outputs import block
from testkit.stand_in import Answer
from tests.support.hub import skipped_without
from vllm_deepseek_ocr.apps.cli.main import main
from vllm_deepseek_ocr.apps.doctor import checks as machine
from vllm_deepseek_ocr.apps.doctor import sample
from vllm_deepseek_ocr.apps.doctor.checks import Check, secrets_in
from vllm_deepseek_ocr.reading.rendering.rendering import render
from vllm_deepseek_ocr.reading.rendering.sources import inspect

GRANITE = "ibm-granite/granite-docling-258M"


@pytest.fixture(scope="module")
def right():
    """The right answer to a request for either page."""
    pages = [render(inspect(sample.SAMPLE, None), number, False) for number in (1, 2)]

    def answer(seen):
        is_second = seen.picture.convert("L").crop((0, 600, 1100, 1000)).getextrema()[0] > 200
        return block("text", " ".join(pages[is_second].reference.text.split()))

    return answer


@pytest.fixture
def doctor(command, inline_workers, capsys, monkeypatch):
    """Gives the exit code, and the checks by name."""

    def doctor(*words):
        code = main(["doctor", "--json", *words])
        report = json.loads(capsys.readouterr().out)
        assert report["ok"] == (code == 0) == all(one["ok"] for one in report["checks"])
        return code, {one["name"]: Check(**one) for one in report["checks"]}

    monkeypatch.setattr(sample, "_ENOUGH_SECONDS", 0)
    monkeypatch.setenv("VLLM_LOGGING_STREAM", "")  # So that what the command sets is undone.
    return doctor


def test_a_server_that_reads_rightly_passes(doctor, stand_in, right):
    stand_in.answer = right
    code, checks = doctor("--server", stand_in.url)
    assert (code, [*checks]) == (0, ["versions", "tesseract", "model", "text", "drafts", "speed"])
    kinds = [sorted(seen.extra_args) for seen in stand_in.seen]
    assert kinds == [["no_drafts"]] * 2 + [["draft_layout", "draft_text"]] * 4
    assert len({seen.picture.tobytes() for seen in stand_in.seen}) == 4  # Timed pages are new.


@pytest.mark.parametrize("failing", ["text", "drafts"])
def test_a_wrong_answer_fails_with_advice(doctor, stand_in, right, failing):
    def answer(seen):
        is_wrong = failing == "text" or "draft_text" in seen.extra_args
        return Answer("", "loop", "Round and round. " * 50) if is_wrong else right(seen)

    stand_in.answer = answer
    code, checks = doctor("--server", stand_in.url)
    assert (code, [name for name, one in checks.items() if not one.ok]) == (1, [failing])
    assert {"text": "checkpoint", "drafts": "--no-drafts"}[failing] in checks[failing].detail


@pytest.mark.parametrize(("old", "new", "is_ok"), [("263", "268", False), ("]]", "1]]", True)])
def test_drafts_may_tip_a_box_but_no_word(doctor, stand_in, right, old, new, is_ok):
    stand_in.answer = lambda seen: right(seen).replace(old, new, "draft_text" in seen.extra_args)
    check = doctor("--server", stand_in.url)[1]["drafts"]
    assert (check.ok, "answers are the same" in check.detail) == (is_ok, False)


def test_a_server_that_refuses_our_fields_passes(doctor, stand_in, right):
    stand_in.answer = lambda seen: Answer("No.", status=400) if seen.extra_args else right(seen)
    assert doctor("--server", stand_in.url)[0] == 0


def test_a_report_holds_no_key(doctor, stand_in, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_ours")
    stand_in.answer = lambda seen: Answer("Bad keys: sk-mine and hf_ours", status=401)
    code, checks = doctor("--server", stand_in.url.replace("//", "//me:pass@"), "--api-key=sk-mine")
    assert (code, re.findall("sk-mine|hf_ours|me:pass", str(checks))) == (1, [])
    assert "Bad keys: *** and ***" in checks["engine"].detail
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "2")
    flags = ["--hf-tok", "hf_one", "--api-key=sk-two", "--max-num-batched-tokens", "2048"]
    shown = Check("", False, " ".join(flags)).without(secrets_in(None, flags)).detail
    assert shown == "--hf-tok *** --api-key=*** --max-num-batched-tokens 2048"


@pytest.mark.parametrize(("cuda", "is_ok"), [(12040, False), (99000, True)])
def test_a_driver_that_is_too_old_is_named(monkeypatch, cuda, is_ok):
    nvml = SimpleNamespace(
        nvmlInit=bool,
        nvmlShutdown=bool,
        nvmlSystemGetDriverVersion=lambda: "550.54",
        nvmlSystemGetCudaDriverVersion=lambda: cuda,
    )
    monkeypatch.setattr("vllm.utils.import_utils.import_pynvml", lambda: nvml)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    check = machine._cuda_driver("A card")
    assert (check.ok, "Install a driver for CUDA 13" in check.detail) == (is_ok, not is_ok)


def test_a_kernel_that_is_off_and_a_vllm_that_is_too_old_fail(monkeypatch):
    async def ask(method):
        return [{"drafts": None}, {"drafts": "it does not agree"}]

    check = asyncio.run(machine.kernels(SimpleNamespace(collective_rpc=ask)))
    assert (check.ok, "drafts is off, since it does not agree" in check.detail) == (False, True)
    monkeypatch.setattr(machine, "version", lambda name: "0.34.1")
    assert (machine.versions().ok, "pip install 'vllm" in machine.versions().detail) == (
        False,
        True,
    )


@pytest.mark.full
def test_it_fails_on_random_weights(checkpoints):
    done = vllm_ocr("doctor", "--model", checkpoints[1], "--json", "--", "--max-model-len=1200")
    checks = {one["name"]: one["ok"] for one in json.loads(done.stdout)["checks"]}
    assert (done.returncode, checks.pop("text"), all(checks.values())) == (1, False, True)
    assert {"device", "defaults", "kernels"} <= checks.keys()


@pytest.mark.full
def test_the_report_has_the_cause_of_a_failed_start(tmp_path):
    weights = seeded_weights(config := make_config(1))
    del weights["lm_head.weight"]
    done = vllm_ocr("doctor", "--model", write_checkpoint(tmp_path, config, weights), "--json")
    assert "lacks lm_head.weight" in json.loads(done.stdout)["checks"][-1]["detail"]


@pytest.mark.full
def test_it_passes_on_real_weights_and_starts_quietly(monkeypatch):
    monkeypatch.delenv("VLLM_ALLOW_INSECURE_SERIALIZATION")  # vLLM rightly warns of it.
    with skipped_without(GRANITE):
        hf_hub_download(GRANITE, "model.safetensors")
    # In 16 bits, which some CPUs default to, a near tie may change a coordinate.
    done = vllm_ocr("doctor", "--model", GRANITE, "--", "--dtype=float32")
    assert done.returncode == 0, done.stdout
    assert "The answers are the same with and without them. They gave" in done.stdout
    assert "pages a second" in done.stdout.splitlines()[-1]
    stages = [line.split()[0] for line in done.stderr.splitlines()]
    assert stages == ["Starting", "Loading", "Compiling"], done.stderr
