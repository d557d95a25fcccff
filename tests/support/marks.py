import pytest


def slow(*values):
    """Values of a parameter that only `make test-full` tries."""
    return [pytest.param(value, marks=pytest.mark.full) for value in values]
