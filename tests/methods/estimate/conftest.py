import pytest

from matperm._planning import exact


@pytest.fixture(autouse=True)
def narrow_blocks_are_estimated(monkeypatch):
    """The estimators are tested on small boards and bands, which a tree would otherwise solve."""
    monkeypatch.setattr(exact, "least_seconds", lambda block: 0.0)
