"""Hatchling hooks that build the client from the source and metadata of the folder above."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement

PACKAGE = "vllm_deepseek_ocr"


class SharedMetadata(MetadataHookInterface):
    """Fills in the dynamic fields. In an sdist, Hatchling reads them from PKG-INFO instead."""

    def update(self, metadata: dict[str, Any]) -> None:
        whole = tomllib.loads(Path(self.root, "../pyproject.toml").read_text("utf-8"))["project"]
        metadata |= {name: whole[name] for name in ("license", "requires-python", "version")}
        metadata["dependencies"] = [
            one
            for one in whole["dependencies"]
            if Requirement(one).name not in self.config["without"]
        ]
        metadata["optional-dependencies"] = {
            extra: whole["optional-dependencies"][extra] for extra in self.config["extras"]
        }


class SharedSource(BuildHookInterface):
    """Adds the package and its licence, from the folder above or, in an sdist, from this one."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        source = here if (here / "PKG-INFO").exists() else here.parent
        if version != "editable":
            build_data["force_include"][str(source / PACKAGE)] = PACKAGE
        if source != here:  # In an sdist, Hatchling finds the licence by itself.
            files = "force_include" if self.target_name == "sdist" else "extra_metadata"
            build_data[files][str(source / "LICENSE")] = "LICENSE"
