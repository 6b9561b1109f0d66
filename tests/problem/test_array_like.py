"""Objects that are not matrices are refused, and masks and labels are never dropped."""

import array
import io
from collections import deque

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

from matperm import Weights, WeightsError, count, permanent
from tests.brute_force import enumerate_weights

FRAME = pd.DataFrame([[9, 1], [1, 1]], index=["b", "a"], columns=["x", "y"])
CUBE = xr.DataArray(FRAME, dims=["track", "detection"])
MISSES = pd.Series({"a": 100, "b": 0.01})
MASKED = np.ma.masked_equal([[1, 2], [3, 4]], 2)
LONG = pd.DataFrame({"worker": [0, 0, 1, 1], "job": [0, 1, 0, 1], "score": [1, 2, 3, 4]})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([nx.path_graph(2), nx.path_graph(2)], r"matrix\[0\] is of type Graph"),
        (nx.cycle_graph(4).edges, "EdgeView"),
        (nx.cycle_graph(4).degree, "DegreeView"),
        ({(0, 0): 1, (1, 1): 2}, "from_pairs"),
        ({0: [1, 2], 1: [3, 4]}.values(), "not an array"),
        ([{0: 1, 1: 2}, {0: 3, 1: 4}], "dict"),
        ({(1, 2), (3, 4)}, "set"),
        ([{1, 2}, {3, 4}], "set"),
        ((row for row in [[1, 2], [3, 4]]), "generator"),
        ("1 2\n3 4", "must hold numbers"),
        (np.ones((2, 2), "i4,f8"), "structured"),
        ([sparse.eye_array(2).tocsr()] * 2, "toarray"),
        (np.array([[1, np.complex64(1j)]], object), "not a real number"),
        (LONG, "lists pairs"),
        (LONG.astype(float), "lists pairs"),
        (LONG.astype({"score": float})[["score", "worker", "job"]], "lists pairs"),
        (LONG.groupby(["worker", "job"]).sum(), "unstack"),
        (LONG.iloc[::-1, :2], "lists pairs"),
        (pd.DataFrame({"i": [7, 7, 8, 9], "j": [1, 2, 3, 4], "w": [0.5] * 4}), "lists pairs"),
        (LONG.assign(worker=list("aabb")), "pivot"),
        (pd.read_csv(io.StringIO(pd.DataFrame([[1, 2], [3, 4]]).to_csv())), "row labels"),
        (pd.DataFrame(np.ones((3, 3)), [1, 2, 3], list("abc")).reset_index(), "row labels"),
        (pd.crosstab(LONG.worker, LONG.job, margins=True), "totals"),
    ],
)
def test_what_is_not_a_matrix_is_refused(given, message):
    with pytest.raises(WeightsError, match=message):
        count(given)


@pytest.mark.parametrize(
    "given",
    [
        deque([range(1, 3), array.array("i", [3, 4])]),
        [np.array([1, 2]), [3, np.array(4)]],
        np.ctypeslib.as_ctypes(np.array([[1, 2], [3, 4]])),
        memoryview(np.array([[1, 2], [3, 4]])),
        pd.DataFrame([[1, 2], [3, 4]], columns=["filled", "dims"]),
        xr.DataArray([[1, 2], [3, 4]]),
        [pd.Series({"x": 1, "y": 2}), pd.Series({"y": 4, "x": 3})],
        LONG.pivot(index="worker", columns="job", values="score"),
    ],
)
def test_arrays_of_other_types_are_read(given):
    assert Weights(given).matrix.tolist() == [[1, 2], [3, 4]]


def test_frames_that_only_resemble_a_list_are_read():
    for frame in (LONG[:3], LONG.set_axis(list("abcd")), LONG.assign(job=1), LONG.T):
        assert Weights(frame).matrix.tolist() == frame.to_numpy().tolist()


@pytest.mark.parametrize(
    "given",
    [
        [[MASKED, MASKED], [MASKED, MASKED]],
        ([list(MASKED)], [MASKED]),
        [[1, np.ma.masked], [3, 4]],
        [[1, np.ma.array(2, mask=True)], [3, 4]],
        deque([MASKED, [[1, 0], [3, 4]]]),
    ],
)
def test_masks_hold_at_any_depth(given):
    assert np.all(count(given) == 4)


def test_a_nested_mask_forbids_in_logs_and_keeps_large_ints():
    assert permanent(Weights([[MASKED]], log=True)).log_value == pytest.approx(1 + 4)
    assert count([[2**63 + 1, np.ma.masked], [3, 1.0]]) == 2**63 + 1


@pytest.mark.parametrize(
    ("matrix", "labels"), [(FRAME, None), (CUBE, None), (FRAME.to_numpy(), ["b", "a"])]
)
@pytest.mark.parametrize(
    "misses", [MISSES, MISSES.to_dict(), MISSES.rename_axis("track").to_xarray(), [0.01, 100]]
)
def test_unmatched_weights_are_matched_by_label(matrix, labels, misses):
    weights = Weights(matrix, unmatched_rows=misses, unmatched_cols=1, row_labels=labels)
    assert permanent(weights).value == pytest.approx(1011.02)
    flipped = Weights(matrix.T, unmatched_rows=1, unmatched_cols=misses, col_labels=labels)
    assert permanent(flipped).value == pytest.approx(1011.02)


def test_shuffled_labels_never_change_a_stack():
    rng, names = np.random.default_rng(0), list("abcd")
    for _ in range(10):
        stack, misses = rng.random((3, 4, 4)), rng.random((3, 4))
        frames = [pd.DataFrame(matrix, names, names) for matrix in stack]
        frames[1:] = [f.iloc[rng.permutation(4), rng.permutation(4)] for f in frames[1:]]
        vectors = pd.DataFrame(misses, columns=names).iloc[:, rng.permutation(4)]
        for given in (vectors, [row for _, row in vectors.iterrows()], vectors.to_dict("list")):
            weights = Weights(frames, unmatched_rows=given, unmatched_cols=1)
            assert weights.row_labels == weights.col_labels == tuple(names)
            found = permanent(weights, marginals=True).marginals[2]
            truth = enumerate_weights(stack[2], misses[2], np.ones(4)).marginals
            np.testing.assert_allclose(found, truth)


def test_pairs_are_matched_by_label():
    weights = Weights.from_pairs(
        LONG.worker,
        LONG.job[::-1],
        pd.Series({3: 1, 0: 9, 1: 1, 2: 1}),
        (2, 2),
        unmatched_rows=MISSES,
        unmatched_cols={1: 1, 0: 1},
        row_labels=["b", "a"],
    )
    assert permanent(weights).value == pytest.approx(1011.02)
    with pytest.raises(WeightsError, match="lies outside"):
        Weights.from_pairs([0, 1], np.ma.masked_equal([0, 1], 1), [1, 1], (2, 2))


def test_position_serves_where_labels_agree_or_the_matrix_has_none():
    twice = FRAME.set_axis(["a", "a"]), MISSES.set_axis(["a", "a"])
    for matrix, misses in [twice, (FRAME.to_numpy(), MISSES), (np.eye(2), pd.Series([100, 0.01]))]:
        weights = Weights(matrix, unmatched_rows=misses, unmatched_cols=1)
        assert weights.unmatched_rows.tolist() == [100, 0.01]


@pytest.mark.parametrize(
    ("matrix", "misses", "message"),
    [
        (FRAME, pd.Series([1, 2]), "lacks the label 'b'"),
        (FRAME, {"b": 1}, "lacks the label 'a'"),
        (FRAME, {"a": 1, "b": 2, "c": 3}, "unknown label 'c'"),
        (FRAME, pd.Series([1, 2, 3], list("aab")), "repeat"),
        (pd.DataFrame(np.eye(3), list("aba")), pd.Series([1, 2, 3], list("aab")), "repeat"),
        (np.eye(2), {"a": 1, "b": 2}, "lacks the label 0"),
        (np.eye(2), pd.Series({1: 1, 0: 2}), "out of order"),
        (CUBE, xr.DataArray([1, 2], dims="detection"), "'track' is expected"),
        ([FRAME, FRAME.T], 1, r"matrix\[1\] is matched by label"),
    ],
)
def test_labels_that_differ_are_refused(matrix, misses, message):
    with pytest.raises(WeightsError, match=message):
        Weights(matrix, unmatched_rows=misses, unmatched_cols=1)


def test_a_set_cannot_give_labels_their_order():
    with pytest.raises(WeightsError, match="no order"):
        Weights(np.eye(2), row_labels={"a", "b"})


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_complex_input_is_not_sent_to_another_quantity(form):
    with pytest.raises(WeightsError, match="use signed_permanent") as refusal:
        Weights(form([[1, 1j]]))
    assert "magnitude" not in str(refusal.value)
    with pytest.raises(WeightsError, match=r"pass \.real"):
        Weights(form([[1, 1 + 0j]]))
