"""Tests that need a published model."""

from contextlib import contextmanager

import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError


@contextmanager
def skipped_without(model):
    """Around its download."""
    try:
        yield
    except (OSError, HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{model} cannot be downloaded: {error}")
