"""The GPU benchmark: what it keeps when cases fail, its sums, and its small form on any device."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu import measures
from benchmarks.gpu.cases import CASES, engine_settings
from benchmarks.gpu.driver import MEASURING, started
from benchmarks.gpu.results import Results
from benchmarks.gpu.routing import spread
from benchmarks.gpu.runner import Job, run_part
from benchmarks.gpu.summary import summarise
from benchmarks.gpu.weights import config_for, write_weights
from benchmarks.gpu.workload import FULL, SMALL
from testkit.checkpoints import make_config, write_checkpoint
from testkit.data import ROOT
from testkit.engines import BUILT_IN, in_fresh_process
from tests.support import cuda_stub
from tests.support.real_data import real_data

_STAND_IN = """
import os, subprocess, sys, time
from benchmarks.gpu.results import Results
results, case = Results(sys.argv[1]), sys.argv[2]
save = lambda name, value=1: results.add(case, name, value)
"""
HANG = "save('engine', subprocess.Popen(['sleep', '600']).pid); save('a'); time.sleep(600)"


def run(results, programs, seconds=60, patience=60, **limits):
    jobs = [
        Job(case, ("a", "b"), [sys.executable, "-c", _STAND_IN + code, results.folder, case])
        for case, code in programs.items()
    ]
    run_part(jobs, results, deadline=time.monotonic() + seconds, patience=patience, **limits)


def has_ended(pid):
    for _ in range(100):
        try:
            if ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return True
        except OSError:
            return True
        time.sleep(0.1)
    return False


def command(*arguments):
    program = [sys.executable, "-m", "benchmarks.gpu", *map(str, arguments), "--json"]
    return subprocess.run(program, cwd=ROOT, capture_output=True, text=True)


def small_form(folder, *arguments):
    flags = ["--small", "--scratch", folder, "--seconds=1100", '--settings={"dtype":"float32"}']
    done = command(folder / "results", *flags, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def rate(pages_per_second):
    others = ["concurrency", "mean_draft_width", "tokens_a_step", "decode_steps_in_full_graphs"]
    others += ["pages_an_encoder_call", "steps_with_prefill"]
    return {"pages_per_second": pages_per_second, **dict.fromkeys(others, 1)}


def summary_of(results, saved):
    for case, measured in saved.items():
        for name, value in measured.items():
            results.add(case, name, value)
    return summarise(results)


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path / "results")


def test_a_failed_case_keeps_its_results_and_the_next_one_runs(results):
    crash = "save('a'); raise MemoryError('the card is full')"
    run(results, {"crash": crash, "quit": "pass", "good": "save('a'); save('b', 2)"})
    assert results.read() == {
        "crash": {"a": 1, "failure": "exit code 1; MemoryError: the card is full"},
        "quit": {"failure": "exit code 0"},
        "good": {"a": 1, "b": 2},
    }


@pytest.mark.full
def test_a_hung_case_is_ended_with_its_engine(results):
    run(results, {"hung": HANG, "good": "save('a'); save('b')"}, patience=3)
    assert results.of("hung")["failure"] == "no result for 3 s"
    assert has_ended(results.of("hung")["engine"])
    assert results.of("good") == {"a": 1, "b": 1}


@pytest.mark.full
def test_the_next_part_carries_on_where_the_deadline_fell(results):
    run(results, {"slow": HANG, "later": "save('a'); save('b')"}, seconds=3)
    assert has_ended(results.of("slow")["engine"])
    assert results.missing("slow", "ab") == ["b"]
    assert results.of("later") == {}
    run(results, {"slow": "save('b')", "later": "save('a'); save('b')"})
    assert [(saved["a"], saved["b"]) for saved in results.read().values()] == [(1, 1)] * 2


def test_no_case_is_started_just_before_the_deadline(results):
    run(results, {"late": "save('a')"}, seconds=60, least=61)
    assert results.read() == {}


def test_a_case_that_is_done_or_failed_runs_again_only_once_forgotten(results):
    run(results, {"done": "save('a'); save('b')", "failed": "sys.exit(3)"})
    before, again = results.read(), "save('a', 2); save('b', 2)"
    run(results, {"done": again, "failed": again})
    assert results.read() == before
    results.forget("failed")
    run(results, {"done": again, "failed": again})
    assert results.read() == before | {"failed": {"a": 2, "b": 2}}


def test_a_retry_keeps_what_was_measured(results):
    for name, value in {"a": 1, "b": {"failure": "ValueError()"}, "failure": "exit code 1"}.items():
        results.add("case", name, value)
    results.forget("case", only_failures=True)
    assert (results.of("case"), results.missing("case", "abc")) == ({"a": 1}, ["b", "c"])


def test_a_line_cut_short_costs_no_other_result(results):
    results.add("case", "a", 1)
    results.add("case", "b", [2] * 9)
    os.truncate(results.file, results.file.stat().st_size - 9)
    results.add("case", "c", 3)
    assert results.of("case") == {"a": 1, "c": 3}


def test_compilations_are_put_down_to_the_case_that_logged_them(results):
    warn = "print('Triton kernel JIT compilation during inference: _attend (N=3). This causes');"
    run(results, {"cold": warn + "save('a'); save('b')", "warm": "save('a'); save('b')"})
    assert summarise(results)["compiled_by_requests"] == {"cold": ["_attend"]}


def test_speedups_are_against_the_built_in_models_best_run(results):
    saved = {
        "ours": {"born_digital": rate(30), "scans": {"failure": "ValueError()"}},
        "builtin": {"scans": rate(5), "preprocessed": rate(8)},
        "builtin_ngrams": {"preprocessed": rate(10)},
        "width_8": {"born_digital": rate(40)},
    }
    figures = summary_of(results, saved)
    assert figures["builtin_best"] == "builtin_ngrams preprocessed"
    assert (figures["speedup_born_digital"], figures["speedup_scans"]) == (3, None)
    assert figures["speedup_born_digital_one_front_end"] == 6
    assert figures["failed"] == {"ours scans": "ValueError()"}
    assert figures["left"] == [case for case in CASES if case != "builtin_ngrams"]


def test_tesseracts_gain_is_bounded_by_the_hosts_pace(results):
    drafted = rate(30) | {"tesseract": {"scans_a_second": 12, "cores": 16}}
    saved = {
        "tesseract": {"scans_with_tesseract": drafted, "scans": rate(15)},
        "builtin": {"scans": rate(10)},
    }
    assert summary_of(results, saved)["tesseract"] == {
        "speedup_with_enough_cores": 3,
        "over_no_tesseract_with_enough_cores": 2,
        "over_no_tesseract_on_this_host": 0.8,
        "cores_to_keep_up": 40,
        "cores": 16,
    }


def test_parity_counts_free_tokens_to_the_first_difference_and_choices_throughout(results):
    wrong = {"choices_with_wrong_picture": [[1, 7], [7, 7]]}
    ours = {"free": [[1, 2], [9, 4]], "choices": [[1, 2], [9, 4]], "prompt_tokens": 8, **wrong}
    theirs = {"free": [[1, 2], [3, 4]], "choices": [[1, 2], [3, 4]], "prompt_tokens": 9, **wrong}
    parity = summary_of(results, {"ours": {"tokens": ours}, "builtin": {"tokens": theirs}})[
        "parity"
    ]
    assert parity["with_drafts_off"] is None
    assert parity["with_builtin"] == {
        "pages": 2,
        "prompt_tokens": [8, 9],
        "identical_pages": 1,
        "token_agreement": 0.5,
        "choice_agreement": 0.75,
        "with_wrong_picture": 0.25,
    }


def test_spread_is_that_of_the_worst_layer():
    even, collapsed = [[0, 1], [2, 3]] * 40, [[0, 1]] * 80
    assert list(spread(np.stack([even], 1), 4).values()) == [4, 4, 1, 1]
    assert list(spread(np.stack([even, collapsed], 1), 4).values()) == [4, 2, 2, 0.5]


def test_a_case_keeps_what_it_measures_whatever_the_user_sets():
    given = {"compilation_config": {"mode": 0}, "dtype": "float16"}
    settings = engine_settings(CASES["encoder_graphs"], FULL, given)
    assert settings["compilation_config"] == {"mode": 0, "cudagraph_mm_encoder": True}
    assert settings["dtype"] == "float16"
    assert engine_settings(CASES["ours_float32"], FULL, given)["dtype"] == "float32"


def test_every_case_names_real_measures():
    assert {name for case in CASES.values() for name in case.measures} == set(measures.MEASURES)


@pytest.mark.full
def test_missing_data_and_another_workload_are_refused_before_any_work(results, tmp_path):
    done = command(results.folder, "--replay", tmp_path / "absent")
    assert (done.returncode, "absent lacks source.pdf" in done.stderr) == (2, True)
    results.add("all", "workload", {"concurrency": 7})
    done = command(results.folder, "--small")
    assert (done.returncode, "Use another folder" in done.stderr) == (2, True)


@pytest.mark.full
def test_the_small_form(tmp_path, checkpoints):
    figures = small_form(tmp_path, "--model", checkpoints[1], "--cases", "ours")
    assert figures["left"] == list(CASES)[1:]
    page = figures["page_time"]["ours born_digital"]
    assert (page["pages"], page["pages_encoded"], page["tokens_a_page"]) == (2, 2, 41)
    assert page["tokens_a_step"] > figures["page_time"]["ours scans"]["tokens_a_step"]
    assert min(page["device_ms"].values()) > 0  # So no part is missed, and none is counted twice.


@pytest.mark.full
def test_the_small_form_against_the_built_in_model(tmp_path):
    figures = small_form(tmp_path, "--cases", "ours", "builtin")
    parity = figures["parity"]["with_builtin"]
    assert (parity["identical_pages"], parity["choice_agreement"]) == (2, 1)
    assert None not in (figures["speedup_born_digital"], figures["speedup_scans_one_front_end"])
    assert figures["page_time"][figures["builtin_best"]]["device_ms"]["guard"] > 0


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("tesseract"), reason="no tesseract")
def test_the_small_form_drafts_from_tesseract(tmp_path, checkpoints):
    sweep = small_form(tmp_path, "--model", checkpoints[1], "--cases", "tesseract")["sweep"]
    drafted, plain = sweep["tesseract scans_with_tesseract"], sweep["tesseract scans"]
    assert drafted["tokens_a_step"] > plain["tokens_a_step"]


@pytest.mark.full
def test_the_sweep_holds_each_width(tmp_path, checkpoints):
    sweep = small_form(tmp_path, "--model", checkpoints[1], "--cases", "width_2")["sweep"]
    assert {row["mean_draft_width"] for row in sweep.values()} == {2}


@pytest.mark.full
@pytest.mark.parametrize("built_in", [False, True], ids=["ours", "builtin"])
def test_on_an_h100_every_timed_case_has_graphs_for_a_full_batch(tmp_path, built_in):
    model = write_checkpoint(tmp_path, config_for(FULL), weights={})
    cases = {name: case for name, case in CASES.items() if case.built_in == built_in}
    settings = {name: engine_settings(case, case.scaled(FULL), {}) for name, case in cases.items()}
    stubbed = {
        name: cuda_stub.Case("LLM", drafts=False, settings=MEASURING | own)
        for name, own in settings.items()
    }
    env = BUILT_IN if built_in else {}
    for name, config in in_fresh_process(
        cuda_stub.resolve_all, stubbed, {1: model}, env=env
    ).items():
        if not settings[name].get("enforce_eager"):
            assert config.is_async, name
            assert (settings[name]["max_num_seqs"], config.width) in config.full_graphs, name


@pytest.mark.full
def test_the_weights_spread_recorded_tokens_over_the_experts(tmp_path):
    sizes = {"n_routed_experts": 64, "num_experts_per_tok": 6, "num_hidden_layers": 12}
    config = make_config(1, **sizes, hidden_size=256, vocab_size=129280)
    model = write_weights(tmp_path / "model", config, real_data("checkpoints/DeepSeek-OCR"))
    workload = replace(SMALL, concurrency=18, short_tokens=64)
    settings = engine_settings(CASES["routing"], workload, {})

    async def measure():
        async with started(model, settings, [real_data("drafts")], workload) as driver:
            return await measures.routing(driver)

    figures = asyncio.run(measure())
    assert figures["effective_experts"] > 48, figures
    assert figures["experts_read_over_even"] > 0.7, figures
