import math

import pytest

from bayesfold.beliefs import choice


@pytest.fixture(autouse=True)
def nothing_eliminated(monkeypatch):
    """Normal regressions have exact answers, which makes them good tests of the sampler."""
    monkeypatch.setattr(choice, "QUICK_AXES", math.inf)
