"""The distribution in client/, and what it says of the things that it lacks."""

import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

import vllm_deepseek_ocr
from testkit.pdfs import page_text, write_pdf
from vllm_deepseek_ocr.core import installation
from vllm_deepseek_ocr.core.installation import CLIENT, WHOLE, install_command
from vllm_deepseek_ocr.documents.formats.catalog import FORMATS

ROOT = Path(__file__).parents[3]
FROM_A_FOLDER = {"url": (ROOT / "client").as_uri(), "dir_info": {}}
FROM_GIT = {"url": "https://example.org/ocr", "vcs_info": {"vcs": "git", "commit_id": "12ab"}}
SWAP = f"pip uninstall -y {CLIENT} && pip install"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a distribution, with the origin that pip would record, look like the only one here."""

    def install(name, origin):
        folder = tmp_path / "site" / f"{name.replace('-', '_')}-7.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 7\n")
        (folder / "direct_url.json").write_text(json.dumps(origin))

    def found(name):
        return distributions(name=name, path=[str(tmp_path / "site")])

    monkeypatch.setattr(installation, "distributions", found)
    return install


@pytest.mark.parametrize(
    "line",
    ["convert a.pdf -o out", "encode a.pdf -o out", "export-assets -o out", "serve", "doctor"],
)
def test_a_command_that_needs_the_engine_says_what_to_install(
    install, command, line, out, monkeypatch
):
    install(CLIENT, FROM_A_FOLDER)
    monkeypatch.chdir(out.parent)
    code, errors = command(*line.split())
    assert (code, errors.count("\n"), out.exists()) == (2, 1, False)
    assert "needs vLLM" in errors
    assert f"{SWAP} {shlex.quote(str(ROOT))}\n" in errors


def test_prepare_and_ray_say_what_to_install(install, command, out, monkeypatch):
    install(CLIENT, FROM_GIT)
    with pytest.raises(ValueError, match=f"prepare needs vLLM.*{SWAP}"):
        vllm_deepseek_ocr.prepare([])
    monkeypatch.setitem(sys.modules, "ray", None)
    code, errors = command("convert", "a.pdf", "-o", out, "--ray")
    assert (code, f"{SWAP} '{WHOLE}[ray] @ git+" in errors) == (2, True)


@pytest.mark.parametrize(
    ("name", "origin", "source"),
    [
        (CLIENT, FROM_A_FOLDER, f"'{ROOT}/client[s3]'"),
        (WHOLE, {"url": ROOT.as_uri(), "dir_info": {"editable": True}}, f"-e '{ROOT}[s3]'"),
        (
            CLIENT,
            FROM_GIT,
            f"'{CLIENT}[s3] @ git+https://example.org/ocr@12ab#subdirectory=client'",
        ),
        (WHOLE, FROM_GIT, f"'{WHOLE}[s3] @ git+https://example.org/ocr@12ab'"),
        (WHOLE, {"url": "file:///gone", "dir_info": {}}, "'.[s3]' (in a checkout of the project)"),
        (CLIENT, {}, "'./client[s3]' (in a checkout of the project)"),
    ],
)
def test_an_extra_is_installed_from_where_this_copy_came(install, name, origin, source):
    install(name, origin)
    assert install_command("s3") == f"pip install {source}"


@pytest.mark.full
def test_the_client_installs_from_its_sdist_and_converts(stand_in, tmp_path, out):
    def run(*words):
        own = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(words, cwd=tmp_path, env=own, capture_output=True, text=True)

    uv, venv = Path(sys.executable).with_name("uv"), tmp_path / "venv"
    run(uv, "venv", "--python", sys.executable, venv).check_returncode()
    run(uv, "build", ROOT / "client", "--out-dir", tmp_path).check_returncode()
    [wheel] = tmp_path.glob("*.whl")
    run(uv, "pip", "install", "--python", venv, "--compile-bytecode", wheel).check_returncode()
    assert sum(path.lstat().st_size for path in venv.rglob("*")) < 600e6
    listed = json.loads(run(uv, "pip", "list", "--python", venv, "--format=json").stdout)
    assert not {one["name"] for one in listed} & {"vllm", "torch", "transformers"}

    run(uv, "pip", "install", "--python", venv, f"{wheel}[docx,pdf]").check_returncode()
    convert = (venv / "bin/vllm-ocr", "convert", write_pdf(tmp_path / "a.pdf", [1]), "-o", out)
    refused = run(*convert)
    assert (refused.returncode, "needs vLLM" in refused.stderr) == (2, True)
    done = run(*convert, "--server", stand_in.url, "--format", ",".join(FORMATS))
    assert done.returncode == 0, done.stderr
    assert page_text(1) in (out / "a.pdf/document.md").read_text()
    assert all((out / "a.pdf" / one.file).exists() for one in FORMATS.values())
