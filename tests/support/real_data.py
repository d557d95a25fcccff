"""Real data, where a folder of it lies beside the checkout."""

import pytest

from testkit.data import REAL_DATA


def real_data(name):
    if not (REAL_DATA / name).exists():
        pytest.skip(f"no real data at ../shared/data/{name}")
    return REAL_DATA / name
