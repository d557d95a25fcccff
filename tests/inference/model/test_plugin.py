import gc
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from vllm import ModelRegistry
from vllm.model_executor.models.config import MODELS_CONFIG_MAP
from vllm.tokenizers import get_tokenizer

from testkit.data import A4, ROOT, blotches
from testkit.engines import TASK, generate, in_fresh_process, request, tokens
from testkit.servers import serve
from tests.support.real_data import real_data


def changed_by_registering():
    from vllm_deepseek_ocr.plugin import register

    registries = [ModelRegistry.models, MODELS_CONFIG_MAP]
    before = [dict(registry) for registry in registries]
    register()
    register()
    return [
        {name for name in now if now[name] is not then.get(name)}
        for now, then in zip(registries, before, strict=True)
    ]


@pytest.mark.full
def test_only_our_own_architectures_are_touched():
    ours = {"DeepseekOCRForCausalLM", "DeepseekOCR2ForCausalLM", "UnlimitedOCRForCausalLM"}
    ours.add("DeepseekOcr2ForConditionalGeneration")  # As transformers saves a fine-tune.
    assert in_fresh_process(changed_by_registering, env={}) == [ours, ours]


def collector_while_starting():
    """The first threshold after each of vLLM's calls, and whether objects end up frozen."""
    from vllm_deepseek_ocr.plugin import cpu_platform, register

    cpu_platform()
    importing = gc.get_threshold()[0]
    register()
    return importing, gc.get_threshold()[0], gc.get_freeze_count() > 100_000


@pytest.mark.full
@pytest.mark.parametrize("is_ours", [True, False], ids=["our command's engine", "a user's script"])
def test_only_our_own_processes_collect_less_and_only_while_importing(is_ours):
    env = {"DEEPSEEK_OCR_PARENT_PID": str(os.getpid())} if is_ours else {}
    importing, later, is_frozen = in_fresh_process(collector_while_starting, env=env)
    assert later == gc.get_threshold()[0]
    assert (importing > later, is_frozen) == (is_ours, is_ours)


def test_the_log_names_our_class_and_platform_once(server):
    log = server.log.read_text()
    assert log.count("Serving DeepSeek-OCR with vllm-deepseek-ocr") == 1
    assert log.count("running on vllm-deepseek-ocr's CPU platform") == 1


@pytest.mark.parametrize("options", [{}, {"mode": "small"}, {"max_image_tokens": 500}])
def test_http_equals_offline(server, llm1, options):
    page = blotches(*A4, 11)
    [expected] = generate(llm1, request(page, **options))
    answer = server.chat(page, TASK, temperature=0, extra={"mm_processor_kwargs": options})
    assert answer.prompt_token_ids == expected.prompt_token_ids
    assert answer.choices[0].token_ids == tokens(expected)


def test_published_tokenizer_keeps_spaces():
    tokenizer = get_tokenizer(real_data("checkpoints/DeepSeek-OCR"))
    text = "<image>\nTwo  spaces, a tab\t, 你好 <td> x </td>"
    assert tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)) == text


def run(*command, **settings):
    subprocess.run(command, check=True, timeout=600, **settings)


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_serves_from_outside_the_checkout(source, checkpoints, llm1, tmp_path):
    uv, copy, venv = Path(sys.executable).with_name("uv"), tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".venv*", ".git", ".*_cache"))
    if source == "wheel":
        run(uv, "build", "--out-dir", tmp_path, copy)
        [target] = tmp_path.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "copy"]):
            run("git", *command, cwd=copy)
        target = f"git+file://{copy}"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin" / "python"
    run(uv, "pip", "install", "--python", python, "--no-deps", target)
    shutil.rmtree(copy)
    # Lend it the dependencies. A path added this way does not bring the editable install along.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    program = venv / "bin" / "vllm"
    script = Path(sys.executable).with_name("vllm").read_text().split("\n", 1)[1]
    program.write_text(f"#!{python}\n{script}")
    program.chmod(0o755)

    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    check = f"import vllm_deepseek_ocr as p; assert p.__file__.startswith({str(venv)!r})"
    run(python, "-c", check, cwd=tmp_path, env=env)
    page = blotches(700, 500)
    with serve(checkpoints[1], tmp_path, "--dtype=float32", program=program, env=env) as server:
        answer = server.chat(page, TASK, temperature=0)
        command = [venv / "bin/vllm-ocr", "doctor", "--server", f"{server.url}/v1"]
        doctor = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "FAILED text" in doctor.stdout, doctor.stderr  # The weights are random.
    assert "Serving DeepSeek-OCR with vllm-deepseek-ocr" in server.log.read_text()
    assert answer.choices[0].token_ids == tokens(generate(llm1, request(page))[0])
