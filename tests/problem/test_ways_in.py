import itertools
import math
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import multivariate_normal

from matperm import Weights, WeightsError, best, count, permanent
from tests.brute_force import assignments, enumerate_logs, random_problem


def matchings_of(graph, weight=lambda edge: 1):
    """The total weight of the perfect matchings, from all sets of edges."""
    edges = list(graph.edges(data=True))
    return sum(
        math.prod(map(weight, some))
        for some in itertools.combinations(edges, len(graph) // 2)
        if len({end for edge in some for end in edge[:2]}) == len(graph)
    )


def test_a_graph_means_its_perfect_matchings():
    assert count(nx.grid_2d_graph(4, 4)) == 36
    assert count(nx.grid_2d_graph(3, 3)) == count(nx.empty_graph(2)) == 0
    assert count(nx.Graph()) == 1
    assert count(nx.DiGraph([("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")])) == 2
    for seed in range(60):
        rng = np.random.default_rng(seed)
        names, graph = rng.permutation(8).tolist(), nx.MultiGraph()
        graph.add_nodes_from(range(8))
        for row, col, size in rng.integers(4, size=(11, 3)).tolist():
            graph.add_edge(names[row], names[4 + col], **({"weight": size} if size != 1 else {}))
        assert count(graph) == matchings_of(graph, lambda edge: edge[2].get("weight", 1))
        assert count(Weights.from_graph(graph, None, names[:4])) == matchings_of(graph)
        logs = Weights.from_graph(graph, log=True)
        expected = matchings_of(graph, lambda edge: math.exp(edge[2].get("weight", 0)))
        assert permanent(logs).value == pytest.approx(expected)


def test_a_graph_keeps_its_names_and_its_sides():
    graph = nx.Graph([("x", "a", {"w": 2}), ("b", "x", {"w": 3}), ("y", "b", {"w": 10**30})])
    weights = Weights.from_graph(graph, "w")
    assert (weights.row_labels, weights.col_labels) == (("x", "y"), ("a", "b"))
    assert count(weights) == 2 * 10**30
    assert Weights.from_graph(graph, rows="ba").row_labels == ("b", "a")
    nx.set_node_attributes(graph, {"a": 0, "b": 0, "x": 1, "y": 1}, "bipartite")
    assert Weights.from_graph(graph).row_labels == ("a", "b")
    # All the matchings of a hexagon, of any size, number 18: benzene's Hosoya index.
    assert count(Weights.from_graph(nx.cycle_graph(6), unmatched_rows=1, unmatched_cols=1)) == 18


def test_an_odd_cycle_is_named():
    graphs = [nx.gnm_random_graph(12, 16, seed) for seed in range(40)]
    for graph in [*graphs, nx.Graph([(0, 1), (1, 1)]), nx.petersen_graph()]:
        if nx.is_bipartite(graph):
            continue
        with pytest.raises(WeightsError, match="odd cycle") as caught:
            count(graph)
        cycle = list(map(int, re.findall(r"\d+", str(caught.value))))
        assert len(set(cycle)) == len(cycle)
        assert len(cycle) % 2
        assert all(map(graph.has_edge, cycle, cycle[1:] + cycle[:1]))


LONG = pd.DataFrame({"who": list("baab"), "job": [7, 7, 5, 5], "score": [1, 2, 3, 4]}, [3, 1, 0, 2])


def test_a_long_frame_gives_its_pairs():
    forms = LONG, LONG.set_index(["who", "job"]), LONG.to_dict("list"), LONG.to_records()
    for frame in (*forms, LONG.astype({"who": "category", "score": "Int64"})):
        weights = Weights.from_frame(frame, "who", "job", "score")
        assert (weights.row_labels, weights.col_labels) == (("b", "a"), (7, 5))
        assert weights.matrix.toarray().tolist() == [[1, 4], [2, 3]]
    assert count(Weights.from_frame(LONG, "who", "job")) == 2
    assert permanent(Weights.from_frame(LONG, "who", "job", log=True)).value == pytest.approx(2)
    assert count(Weights.from_frame(LONG[:0], "who", "job", "score")) == 1
    misses = {"c": 5, "a": 0, "b": 0}
    options = {"row_labels": list("abc"), "unmatched_rows": misses, "unmatched_cols": 0}
    assert count(Weights.from_frame(LONG, "who", "job", "score", **options)) == 55


@pytest.mark.parametrize("sigma", [0.3, [0.2, 0.5]])
def test_points_give_gaussian_log_densities(sigma):
    before, after = np.random.default_rng(0).random((2, 6, 2))
    after[0] = before[1]
    moves = after - before[:, None]
    logs = multivariate_normal(cov=np.diag(np.broadcast_to(sigma, 2) ** 2)).logpdf(moves)
    logs[np.linalg.norm(moves / sigma, axis=-1) > 2] = -np.inf
    options = {"reach": 2, "log_unmatched_rows": -1, "log_unmatched_cols": -2}
    weights = Weights.from_points(before, after, sigma, **options)
    assert 0 < weights.matrix.nnz == np.isfinite(logs).sum() < 36
    assert permanent(weights).log_value == pytest.approx(enumerate_logs(logs, -1, -2).log_value)
    assert permanent(Weights.from_points(before, [], sigma, **options)).log_value == -6


def test_points_may_lie_on_a_line_or_have_labels():
    assert best(Weights.from_points([0, 10], [11, 1], 1)).columns.tolist() == [[1, 0]]
    before = pd.DataFrame({"x": [0, 10], "y": [10, 0]}, ["p", "q"])
    weights = Weights.from_points(before, before[["y", "x"]].set_axis(["P", "Q"]), 1)
    assert best(weights).to_frame(long=False).to_dict("list") == {"p": ["P"], "q": ["Q"]}


def as_weights(logs, rows, cols, form):
    if form == "logs":
        return Weights(logs, log=True, unmatched_rows=rows, unmatched_cols=cols)
    if form == "pairs":
        pairs, unmatched = (
            np.nonzero(logs > -np.inf),
            {"unmatched_rows": rows, "unmatched_cols": cols},
        )
        return Weights.from_pairs(*pairs, logs[pairs], logs.shape, log=True, **unmatched)
    rows, cols = (None, None) if rows is None else (np.exp(rows), np.exp(cols))
    matrix = sparse.csr_array(np.exp(logs)) if form == "sparse" else np.exp(logs)
    return Weights(matrix, unmatched_rows=rows, unmatched_cols=cols)


FORMS = ["logs", "pairs", "sparse", "dense"]


def test_members_of_a_padded_stack_keep_their_answers():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        problems = [random_problem(rng) for _ in range(3)]
        truths = [enumerate_logs(*problem) for problem in problems]
        stack = Weights.stack(as_weights(*problem, rng.choice(FORMS)) for problem in problems)
        expected = [truth.log_value for truth in truths]
        np.testing.assert_allclose(permanent(stack).log_value, expected, atol=1e-12)
        if min(expected) > -np.inf:
            for found, truth in zip(
                permanent(stack, marginals=True).marginals, truths, strict=True
            ):
                m, n = truth.marginals.shape
                np.testing.assert_allclose(found[:m, :n], truth.marginals, atol=1e-12)
                assert found.sum() == pytest.approx(truth.marginals.sum())
    members = [[[2**60 + 1]], np.ones((2, 3)), nx.cycle_graph(6), np.ones((0, 0), bool)]
    assert count(Weights.stack(members)).tolist() == [2**60 + 1, 6, 2, 1]


def test_given_keeps_just_the_assignments_that_agree():
    for seed in range(600):
        rng = np.random.default_rng(seed)
        problem = random_problem(rng, 4)
        m, n = problem[0].shape

        def draw(m=m, n=n, rng=rng):
            pairs = rng.integers(-1, [m, n], (rng.integers(3), 2)).tolist()
            return [[None if end < 0 else end for end in p] for p in pairs if max(p) >= 0]

        def has(chosen, row, col):
            return col not in chosen if row is None else chosen[row] == (-1 if col is None else col)

        pairs, forbid, weights = draw(), draw(), as_weights(*problem, rng.choice(FORMS))
        expected = sum(
            math.exp(log)
            for chosen, log in assignments(*problem)
            if all(has(chosen, *p) for p in pairs) and not any(has(chosen, *p) for p in forbid)
        )
        before, given = permanent(weights).log_value, weights.given(pairs, forbid=forbid)
        assert given.shape == weights.shape
        assert permanent(given).value == pytest.approx(expected)
        assert permanent(weights).log_value == before


def test_given_takes_labels_and_stacks():
    weights = Weights.from_frame(LONG, "who", "job", "score")
    assert count(weights.given({"a": 7})) == count(weights.given([(1, 7)])) == 8
    assert count(weights.given(forbid=[("a", 7)])) == 3
    assert weights.given().row_labels == ("b", "a")
    assert count(Weights(np.arange(8).reshape(2, 2, 2)).given([(0, 1)])).tolist() == [2, 30]


PATH = nx.path_graph(4)
SCORES = Weights.from_frame(LONG, "who", "job")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Weights(PATH), "from_graph"),
        (lambda: Weights.from_graph([(0, 1)]), "networkx graph"),
        (lambda: Weights.from_graph(PATH, rows=[0, 1]), "0 and 1 share an edge"),
        (lambda: Weights.from_graph(PATH, rows=[9]), "9, which is not a node"),
        (lambda: Weights.from_graph(PATH, "cost"), "no edge has"),
        (lambda: Weights.from_graph(PATH.to_directed()), "enter and leave"),
        (lambda: count(nx.MultiGraph([(0, 1), (0, 1, {"weight": -1})])), r"\(0, 1\) has weight -1"),
        (lambda: Weights.from_frame(LONG, "who", "task"), "no column 'task'"),
        (lambda: Weights.from_frame(LONG.assign(job=1), "who", "job"), r"\('b', 1\) is on two"),
        (lambda: Weights.from_frame(LONG.assign(job=np.nan), "who", "job"), "missing"),
        (lambda: Weights.from_frame(LONG.assign(job=pd.NA), "who", "job"), "missing"),
        (lambda: Weights.from_frame(LONG, "who", "job", row_labels=["a"]), "holds 'b'"),
        (lambda: Weights.from_points([[0, 1]], [[0, 1, 2]], 1), "2 coordinates"),
        (lambda: Weights.from_points([0, np.nan], [0], 1), "point 1 of before"),
        (lambda: Weights.from_points([0], [0], 0), "sigma"),
        (lambda: Weights.from_points([0], [0], 1, reach=-1), "reach"),
        (lambda: Weights.from_points([0], [0], 1, log_unmatched_rows=0), "log_unmatched_cols"),
        (lambda: Weights.stack([]), "one or more"),
        (lambda: Weights.stack([np.ones((2, 2, 2))]), "single matrix"),
        (lambda: SCORES.given([("a", 0)]), "no column 0"),
        (lambda: SCORES.given((0, 7)), "must list pairs"),
        (lambda: Weights(np.eye(2)).given([(-1, 0)]), "no row -1"),
        (lambda: Weights(np.eye(2), row_labels="aa").given([("a", 0)]), "more than one row"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(WeightsError, match=message):
        call()
