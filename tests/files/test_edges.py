import numpy as np
import pytest

import matperm
from matperm import WeightsError

PATH = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n",
        "2 1\n1 2\n3 2\n2 3\n",
        "0\t1\r\n2\t1\r\n1\t0",
        "%sym unweighted\n#Nodes: 3\n10,11\n\n11,12 # last\n",
        "source;target\n1;2\n2;3\n",
        "left right\n1 2\n2 3\n",
        "Roads\n\n1,2\n2,3\n",
        "Roads\nfrom,to\na,b\nb,c\n",
        "from,to\nNew York,Boston\nBoston,Salem\n",
        "a b\nb c\n",
        "a b {}\nb c {}\n",
        "(0, 0) (0, 1) {}\n(0, 1) (0, 2) {}\n",
        "(0, 0) (0, 1)\n(0, 1) (0, 2)\n",
        "1.0e+00 2.0e+00\n2 3\n",
        "1,2,\n2,3,\n",
    ],
)
def test_one_direction_or_both(entries, text):
    assert entries(text, "graph.edges") == PATH


@pytest.mark.parametrize(
    "text",
    [
        "a a 3\na b 0.5\n",
        "é e\u0301 3\né b 0.5\n",
        "Fit,,\n,,\nwho,whom,fit\na,a,3\na,b,0.5\n",
        "p;q;w\na;a;3\na;b;0,5\nb;a;0,5\n",
        "a a {'kind': 'loop', 'weight': 3}\na b {'weight': 0.5, 'length': 7}\n",
        "a a {'weight': 3}\na b {'weight': np.float64(0.5)}\n",
    ],
)
def test_weights_and_loops(entries, text):
    assert entries(text, "graph.edges") == [[3, 0.5], [0.5, 0]]


@pytest.mark.parametrize("first", ["% asym unweighted", "# Directed graph: ring.txt"])
def test_a_graph_that_says_it_is_directed(entries, first):
    assert entries(f"{first}\n1 2\n2 3\n3 1\n", "a.edges") == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_bipartite_pairs_keep_their_names(read):
    weights = read("ann,cook,2\nbob,wash,3\nann,wash,5\n", bipartite=True)
    assert weights.matrix.toarray().tolist() == [[2, 5], [0, 3]]
    assert (weights.row_labels, weights.col_labels) == (("ann", "bob"), ("cook", "wash"))
    assert read("10 2\n9 4\n", "a.edges", bipartite=True).row_labels == ("9", "10")
    assert read("1 2\n3 4\n", "a.edges", bipartite=True).shape == (2, 2)


@pytest.mark.parametrize(
    ("text", "message", "options", "matrix"),
    [
        ("1 2\n2 4\n", 'names node 3.*gaps="isolated"', {"gaps": "ignore"}, PATH),
        ("1 3\n", "node 2", {"gaps": "isolated"}, [[0, 0, 1], [0, 0, 0], [1, 0, 0]]),
        ("1 2\n2 3\n1 2\n", "line 3 repeats the pair of line 1", {"repeats": "once"}, PATH),
        ("1 2\n1 2\n", "repeats", {"repeats": "sum"}, [[0, 2], [2, 0]]),
        ("1 2 5\n2 1 6\n", "line 1 and line 2.*bipartite", {"bipartite": True}, [[0, 5], [6, 0]]),
        ("1 2 5\n2 1 6\n", "different weights", {"pattern": True}, [[0, 1], [1, 0]]),
        ("x y\na b\nb c\n", "line 1 .* header or a pair", {"header": True}, PATH),
        ("1 2 1\n2 3\n", "line 2 has 2 cells where 3 .*empty=1", {"empty": 1}, PATH),
        ("3\n1 2\n2 3\n", "line 1 may give the sizes.*skip=1", {"skip": 1}, PATH),
    ],
)
def test_doubts(entries, text, message, options, matrix):
    with pytest.raises(WeightsError, match=message):
        entries(text, "graph.edges")
    assert entries(text, "graph.edges", **options) == matrix


@pytest.mark.parametrize("name", ["{}", "{}.0", "n{}", "90071992547409{:03}"])
@pytest.mark.parametrize("bipartite", [False, True])
def test_a_long_list(read, name, bipartite):
    rng = np.random.default_rng(0)
    matrix = rng.integers(1, 9, (40, 40)) / 4 * (rng.random((40, 40)) < 0.4)
    matrix = matrix if bipartite else matrix + matrix.T
    pairs = rng.permutation(np.argwhere(matrix))
    text = "".join(f"{name.format(i)},{name.format(j)},{matrix[i, j]}\n" for i, j in pairs)
    weights = read(text, "a.edges", bipartite=bipartite)
    index = {name.format(k).removesuffix(".0"): k for k in range(40)}
    rows, cols = ([index[n] for n in side] for side in (weights.row_labels, weights.col_labels))
    assert np.array_equal(weights.matrix.toarray(), matrix[np.ix_(rows, cols)])
    for last, fault in [(text.split()[7], "repeats the pair of line 8"), (",1,1", "should have")]:
        with pytest.raises(WeightsError, match=f"line {len(pairs) + 1} {fault}"):
            read(text + last, "a.edges", bipartite=bipartite)


def test_public_files(outside_data):
    paths = sorted(outside_data.glob("*/*.edges"))
    assert paths
    for path in paths:
        rows, cols = np.loadtxt(path, int).T - 1
        expected = np.zeros((max(*rows, *cols) + 1,) * 2)
        expected[rows, cols] = expected[cols, rows] = 1
        assert np.array_equal(matperm.read(path).matrix.toarray(), expected)
