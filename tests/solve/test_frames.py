import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse

import matperm
from matperm import Weights, best, permanent, sample
from tests.brute_force import enumerate_logs, random_problem

FRAME = pd.DataFrame([[1, 2], [3, 4]], ["Ann", "Bob"], [10, 20])
SCAN = Weights(
    sparse.csr_array([[2.0, 0], [0, 0]]),
    unmatched_rows=1,
    unmatched_cols=1,
    row_labels=["s", "t"],
    col_labels=[10, 20],
)


def lines(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def test_marginals_come_under_their_labels():
    result = pickle.loads(pickle.dumps(permanent(FRAME, marginals=True)))
    expected = pd.DataFrame([[0.4, 0.6], [0.6, 0.4]], FRAME.index, FRAME.columns)
    pd.testing.assert_frame_equal(result.to_frame(), expected)
    assert lines(result.to_frame(long=True))[1][:3] == ["Ann", 20, pytest.approx(0.6)]
    scan = permanent(SCAN, marginals=True)
    assert lines(scan.to_frame()[["row", "column"]]) == [
        *(["s", 10], ["s", None], ["t", None], [None, 10], [None, 20])
    ]
    assert type(scan.to_frame().column[0]) is int
    np.testing.assert_allclose(scan.to_frame().probability, [2 / 3, 1 / 3, 1, 1 / 3, 1])
    assert scan.to_frame(long=False).loc["s", 10] == pytest.approx(2 / 3)
    grid = permanent(nx.grid_2d_graph(2, 2), marginals=True).to_frame()
    assert lines(grid)[0][:3] == [(0, 0), (0, 1), pytest.approx(0.5)]


def test_a_stack_adds_its_members():
    stack = np.random.default_rng(0).random((2, 3, 2, 4))
    result = permanent(stack, marginals=True)
    assert result.to_frame().loc[(1, 2, 0), 3] == result.marginals[1, 2, 0, 3]
    long = result.to_frame(long=True).dropna(subset="row")
    at = long[["member_0", "member_1", "row", "column"]].to_numpy(int).T
    np.testing.assert_array_equal(long.probability, result.marginals[tuple(at)])
    values = permanent(stack[0], "bethe")
    assert values.to_frame().set_index("member").log_value.tolist() == values.log_value.tolist()
    assert lines(permanent(FRAME).to_frame()) == [[pytest.approx(np.log(10))] * 3 + ["exact"]]


def test_assignments_come_by_name():
    assert best(FRAME, 2).to_frame().to_dict("list") == {"Ann": [20, 10], "Bob": [10, 20]}
    assert lines(best(SCAN).to_frame()) == [
        [0, "s", 10, pytest.approx(np.log(2))],
        [0, "t", None, pytest.approx(np.log(2))],
    ]
    draws = sample(FRAME, 20, rng=0)
    assert lines(draws.to_frame()) == FRAME.columns.to_numpy()[draws.columns].tolist()
    assert draws.to_frame(long=True).column.tolist() == draws.to_frame().to_numpy().ravel().tolist()
    assert sample(FRAME, 0).to_frame().shape == (0, 2)
    assert lines(best([[1], [2]]).to_frame()) == [[None, 0]]
    ragged = best([np.ones((2, 2)), np.eye(2)], 2).to_frame()
    assert ragged.index.tolist() == [(0, 0), (0, 1), (1, 0)]


@pytest.mark.parametrize("mask", [-np.inf, -1e30])
def test_each_block_has_the_value_of_its_own_lines(mask):
    for seed in range(200):
        logs, *unmatched = random_problem(np.random.default_rng(seed))
        logs = np.where(np.tri(*logs.shape, 1), np.maximum(logs, mask), -np.inf)
        weights = Weights(logs, log=True, unmatched_rows=unmatched[0], unmatched_cols=unmatched[1])
        if permanent(weights).log_value == -np.inf:
            with pytest.raises(matperm.InfeasibleError):
                permanent(weights, blocks=True)
            continue
        result = permanent(weights, blocks=True, marginals=True)
        blocks = result.blocks
        assert not result.marginals[blocks.rows[:, None] != blocks.cols].any()
        assert list(dict.fromkeys([*blocks.rows, *blocks.cols])) == list(range(len(blocks)))
        assert blocks.log_values.sum() == pytest.approx(result.log_value)
        for block, log in enumerate(blocks.log_values):
            own = blocks.rows == block, blocks.cols == block
            alone = [None if u is None else u[side] for u, side in zip(unmatched, own, strict=True)]
            assert log == pytest.approx(enumerate_logs(logs[np.ix_(*own)], *alone).log_value)


def test_blocks_tell_their_kinds_apart():
    matrix = linalg.block_diag([[3]], np.random.default_rng(0).random((45, 45)), np.ones((2, 2)))
    result = permanent(matrix, matperm.Auto(rtol=0.2), blocks=True)
    assert result.blocks.kinds.tolist() == ["exact", "estimate", "exact"]
    assert repr(result.blocks) == "<3 blocks, of up to 45 rows>"
    assert lines(permanent(SCAN, blocks=True).blocks.to_frame()) == [
        ["row", "s", 0, pytest.approx(np.log(3)), "exact"],
        ["row", "t", 1, 0, "exact"],
        ["column", 10, 0, pytest.approx(np.log(3)), "exact"],
        ["column", 20, 2, 0, "exact"],
    ]
    with pytest.raises(AttributeError, match="blocks=True"):
        _ = permanent(SCAN).blocks


def test_a_long_stack_keeps_all_its_blocks():
    stack = np.random.default_rng(0).random((40_000, 3, 3)) * linalg.block_diag(1, np.ones((2, 2)))
    result = permanent(stack, blocks=True)
    by_row = result.blocks.log_values[result.blocks.rows]
    np.testing.assert_allclose(by_row[:, 0], np.log(stack[:, 0, 0]))
    np.testing.assert_allclose(by_row[:, :2].sum(axis=1), result.log_value, atol=1e-12)
