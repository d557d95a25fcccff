"""Which of our two distributions is installed, and the command that adds what it lacks.

The light client, built in client/, has all of our source but not vLLM or its entry points.
"""

import json
import shlex
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from vllm_deepseek_ocr.core.errors import UsageError

WHOLE, CLIENT = "vllm-deepseek-ocr", "vllm-deepseek-ocr-client"


def installed(name: str) -> Distribution | None:
    return next(iter(distributions(name=name)), None)


def require_engine(what: str, instead: str = "", extra: str = "") -> None:
    """Raise a UsageError that says what to install, unless vLLM and our plugin are installed.

    `what` is the command or flag that needs them, and `instead` a way to do without them.
    """
    if not (installed(WHOLE) and find_spec("vllm")):
        lack = f"{what} needs vLLM and our plugin, which are not installed. {instead}".rstrip()
        raise UsageError(f"{lack} To install them, run: {install_command(extra, is_whole=True)}")


def missing_extra(what: str, extra: str) -> str:
    """Return the error message for a flag or a feature whose extra is not installed."""
    return f"{what} needs an extra. Run: {install_command(extra)}"


def install_command(extra: str = "", is_whole: bool = False) -> str:
    """Return the pip command that installs us again, from where this copy came, with an extra.

    The project is on no package index, so the command names a folder or a git URL.
    """
    ours = installed(WHOLE) or installed(CLIENT)
    has_client = ours is not None and ours.name == CLIENT
    is_client, extras = has_client and not is_whole, f"[{extra}]" if extra else ""
    # The two distributions hold the same files, so removing one later would break the other.
    pip = f"pip uninstall -y {CLIENT} && pip" if has_client and is_whole else "pip"
    origin = json.loads((ours and ours.read_text("direct_url.json")) or "{}")  # PEP 610.
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        source = f"{CLIENT}{extras} @ {url}#subdirectory=client"
        return f"{pip} install {shlex.quote(source if is_client else f'{WHOLE}{extras} @ {url}')}"
    if "dir_info" in origin:
        from urllib.request import url2pathname  # Imported late, since it is slow.

        folder = Path(url2pathname(urlsplit(origin["url"]).path))
        folder = folder.parent if has_client and is_whole else folder
        if (folder / "pyproject.toml").exists():
            flag = "-e " if origin["dir_info"].get("editable") else ""
            return f"{pip} install {flag}{shlex.quote(f'{folder}{extras}')}"
    source = shlex.quote(f"{'./client' if is_client else '.'}{extras}")
    return f"{pip} install {source} (in a checkout of the project)"
