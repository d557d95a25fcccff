"""Reading only the tensors that are needed from a checkpoint."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray
from safetensors import safe_open
from torch import Tensor

from vllm_deepseek_ocr.core.errors import EngineError
from vllm_deepseek_ocr.core.imaging.views import Views
from vllm_deepseek_ocr.inference.encoder.pages import Encoder
from vllm_deepseek_ocr.inference.encoder.sizes import read_sizes
from vllm_deepseek_ocr.inference.model.transformers_names import published_name


@contextmanager
def loading(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EngineError(f"Cannot load {model}: {error}") from error


class Checkpoint:
    """A checkpoint in a folder or on the hub. Its weights are fetched only when asked for."""

    def __init__(self, model: str) -> None:
        self.is_folder = os.path.isdir(model)
        self.name = os.path.abspath(model) if self.is_folder else model
        with loading(model):
            self.config: dict[str, Any] = json.loads(self.file("config.json").read_bytes())
            self.architectures: list[str] = self.config.get("architectures") or []

    def file(self, name: str) -> Path:
        return Path(self.name, name) if self.is_folder else Path(hf_hub_download(self.name, name))

    def tensors(self, names: Iterable[str]) -> dict[str, Tensor]:
        """Return the tensors with these published names, in float32."""
        wanted = set(names)
        found: dict[str, Tensor] = {}
        with loading(self.name):
            folder = self.name
            if not self.is_folder:
                folder = snapshot_download(self.name, allow_patterns="*.safetensors")
            for path in sorted(Path(folder).glob("*.safetensors")):
                with safe_open(path, "pt") as file:
                    stored = {published_name(name): name for name in file.keys()}  # noqa: SIM118
                    found |= {
                        name: file.get_tensor(stored[name]) for name in wanted & stored.keys()
                    }
            if missing := sorted(wanted - found.keys()):
                raise ValueError(f"its safetensors files lack {', '.join(missing[:5])}.")
            if packed := [name for name, tensor in found.items() if tensor.itemsize < 2]:
                raise ValueError(f"{packed[0]} is quantised. Use the original checkpoint.")
        return {name: tensor.float() for name, tensor in found.items()}

    def encoder(self) -> Encoder:
        with loading(self.name), torch.device("meta"):
            encoder = Encoder(read_sizes(self.config))
        stored = self.tensors(f"model.{name}" for name in encoder.state_dict())
        with loading(self.name):
            weights = {name.removeprefix("model."): tensor for name, tensor in stored.items()}
            encoder.load_state_dict(weights, assign=True)
        return encoder.to("cuda" if torch.cuda.is_available() else "cpu")


def embed(encoder: Encoder, views: Views) -> NDArray[np.float32]:
    device = encoder.view_seperator.device
    overview, tiles = (torch.tensor(part, device=device) for part in (views.overview, views.tiles))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return encoder([overview], [tiles])[0].cpu().numpy()
