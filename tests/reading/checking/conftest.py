import pytest

from testkit.typesetting import Typesetter


@pytest.fixture
def page(tmp_path):
    return Typesetter(tmp_path / "a.pdf")
