"""The two comparisons that users are asked to run on their own machines."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext

import pytest

from benchmarks import verify
from benchmarks.pages import Reading
from benchmarks.verify import agreement, drift, pages_in
from testkit.checkpoints import make_config, seeded_weights, write_checkpoint
from testkit.data import ROOT, blotches
from testkit.pdfs import mark_of, sentences, write_pdf


def last_line(command, **env):
    done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_agreement_ends_at_each_pages_first_difference():
    assert agreement([[1, 2, 3], [1, 9, 3], [1, 2]], [[1, 2, 3], [1, 2, 3], [1, 2, 3, 4]]) == {
        "token_agreement": 0.6,
        "identical_pages": 1,
        "first_differences": {"page 2": "token 2", "page 3": "token 3"},
    }


def test_drift_compares_logprobs_only_while_the_tokens_agree():
    narrow, plain = Reading(1, [[1, 2, 9]], [[-1, -2, -9]]), Reading(1, [[1, 2, 3]], [[-1, -1, 0]])
    expected = {"token_agreement": 0.6667, "identical_pages": 0, "mean_logprob_change": 0.5}
    assert drift(narrow, plain) == expected


def test_verify_gives_each_page_its_own_text_layer(tmp_path):
    pages = pages_in([write_pdf(tmp_path / "a.pdf", (1, None, 3), lines=1)])
    assert [(mark_of(picture), draft.text) for picture, draft in pages] == [
        (mark, *sentences(mark, 1)) for mark in (1, 3)
    ]


@pytest.mark.parametrize("failing", ["kv_cache_dtype", "logits_processors", "spec_method"])
def test_each_case_of_verify_fails_alone(checkpoints, tmp_path, monkeypatch, failing):
    def apart(side, model, settings, env):
        if failing in settings:
            raise RuntimeError("Not on this card.")
        return nullcontext(lambda *_: Reading(2, [[1, 2]], [[-1, -2]]))

    pdf = write_pdf(tmp_path / "a.pdf", lines=1)
    monkeypatch.setattr(verify, "apart", apart)
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr(verify, "report", lambda figures, **_: found.update(figures))
    monkeypatch.setattr(sys, "argv", ["verify", str(pdf), "--model", checkpoints[1]])
    found = {}
    assert verify.main() == (failing != "kv_cache_dtype")
    names = ["pages_per_second", "peer_pages_per_second", "fp8_weights", "fp8_kv_cache"]
    lost = {"kv_cache_dtype": "0001", "logits_processors": "0100", "spec_method": "1011"}[failing]
    assert "".join(str(int("Not on this card" in found[name])) for name in names) == lost
    assert ("speedup" in found) == (failing == "kv_cache_dtype")


@pytest.mark.full
def test_verify_names_a_bad_file_before_it_loads_a_model(tmp_path):
    (tmp_path / "notes.pdf").write_text("Not a PDF.")
    command = [sys.executable, "-m", "benchmarks.verify", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2
    assert "notes.pdf" in done.stderr


@pytest.mark.full
@pytest.mark.parametrize("loops", [False, True], ids=["random", "looping"])
def test_make_verify(tmp_path, loops):
    config = make_config(1, full_encoder=True)
    weights = seeded_weights(config)
    if loops:  # It repeats one token until a guard steps in, so the two sides must both have one.
        weights["lm_head.weight"].zero_()
    model = write_checkpoint(tmp_path / "model", config, weights)
    blotches(600, 400).save(tmp_path / "page.png")
    flags = "FLAGS=--dtype float32 --max-tokens 40 --runs 1 --json"
    make = ["make", "-s", "-o", ".venv/.ready", f"BIN={os.path.dirname(sys.executable)}"]
    figures = last_line([*make, "verify", f"PAGES={tmp_path}/page.png", f"MODEL={model}", flags])
    assert (figures["pages"], figures["identical_pages"], figures["token_agreement"]) == (1, 1, 1)
    assert figures["peer_pages_per_second"]["median"] > 0


@pytest.mark.full
def test_the_encoder_benchmark_runs_without_vllm(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['vllm'] = None")
    command = [sys.executable, "-m", "benchmarks.encoder", "--tiny", "--runs=1", "--json"]
    figures = last_line(command, PYTHONPATH=str(tmp_path))
    assert figures["peer"] == "transformers"
    assert figures["ocr2"]["relative_error"] < 1e-4
