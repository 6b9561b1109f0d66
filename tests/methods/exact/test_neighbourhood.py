import numpy as np
import pytest

from benchmarks import families, known
from matperm import permanent, plan
from matperm._algorithms.exact.tree import search


def test_a_large_random_block_is_ruled_out_by_a_part(monkeypatch):
    sizes, guess = [], search.first_guess
    monkeypatch.setattr(
        search, "first_guess", lambda *given: sizes.append(given[1].size) or guess(*given)
    )
    assert plan(families.regular(np.random.default_rng(0), 40_000)).steps[0].method != "exact"
    assert 0 < max(sizes) < 40_000


@pytest.mark.parametrize("shape", [(6, 7000), (202, 202)], ids=["narrow", "planar"])
def test_large_blocks_stay_exact(shape):
    result = permanent(families.board(*shape))
    assert result.kind == "exact"
    assert result.log_value == pytest.approx(known.log_tilings(*shape))
