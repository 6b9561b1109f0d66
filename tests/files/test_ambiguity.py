"""Everyday files give the right permanent, at once or by the advice in their errors."""

import io
import itertools
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import matperm
from matperm import WeightsError
from matperm._errors import message_of, parts_of
from matperm._files.contents import repeated_pairs

TEN = [[1, 2], [3, 4]]
NINE = [[1, 2, 3], [4, 5, 6], [7, 8, 10]]
PAIRS, TOTALS = {"bipartite": True}, {"totals": True}


def lines(text):
    return text.replace(" / ", "\n") + "\n"


def permanent(matrix):
    rows = range(len(matrix))
    choices = itertools.permutations(range(len(matrix[0])), len(matrix))
    return sum(np.prod([matrix[i][columns[i]] for i in rows]) for columns in choices)


def advice(error):
    return [part for part in parts_of(message_of(error)) if isinstance(part, dict)]


@pytest.fixture
def asked(entries):
    """Give each answer in turn, after checking that the reader stops and offers it."""

    def answer(content, answers, name="weights.csv", **options):
        for step in answers:
            with pytest.raises(WeightsError) as refusal:
                entries(content, name, **options)
            assert step in advice(refusal.value), refusal.value
            options |= step
        return entries(content, name, **options)

    return answer


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("worker,job,score / Ann,1,1 / Ann,2,2 / Bob,1,3 / Bob,2,4", [PAIRS]),
        ("Ann;7;1 / Ann;9;2 / Bob;7;3 / Bob;9;4", [PAIRS]),
        ("Student,Project,Score / Ann,Maps,1 / Ann,Bees,2 / Bob,Maps,3 / Bob,Bees,4", [PAIRS]),
        ("学生,课题,分 / 1,甲,1 / 1,乙,2 / 2,甲,3 / 2,乙,4", [PAIRS]),
        ("1 1 1 / 1 2 2 / 2 1 3 / 2 2 4", [PAIRS]),
        ("r,c,w / 0,0,1 / 1,1,4 / 0,1,2 / 1,0,3", [PAIRS]),
        (",row,col,value / 0,0,0,1 / 1,0,1,2 / 2,1,0,3 / 3,1,1,4", [PAIRS]),
        (",0,1,2 / 3,1,1,4 / 8,0,1,2 / 5,0,0,1 / 1,1,0,3", [{"header": True}, PAIRS]),
        (",who,job,w / 0,Ann,a,1 / 1,Ann,b,2 / 2,Bob,a,3 / 3,Bob,b,4", [PAIRS]),
        ('"i" "j" "x" / "1" 1 1 1 / "2" 1 2 2 / "3" 2 1 3 / "4" 2 2 4', [PAIRS]),
        ("n,i,j,w / 1,1,1,1 / 2,1,2,2 / 3,2,1,3 / 4,2,2,4", [PAIRS]),
        ("[(1, 1, 1), (1, 2, 2), (2, 1, 3), (2, 2, 4)]", [PAIRS]),
        ("[[1, 1, 1], [1, 2, 2], [2, 1, 3], [2, 2, 4]]", [PAIRS]),
        ("name,id,a,b / Ann,1001,1,2 / Bob,1002,3,4", [{"skip_cols": [2]}]),
        ("name,a,Nr,b / Ann,1,1,2 / Bob,3,2,4", [{"skip_cols": [3]}]),
        ("name,a,b,year / Ann,1,2,2024 / Bob,3,4,2024", [{"skip_cols": [4]}]),
        ("a,b,id / 1,2,731 / 3,4,208", [{"skip_cols": [3]}]),
        ("first,last,a,b / Ann,Lee,1,2 / Bob,Kim,3,4", [{"skip_cols": [2]}]),
        ("id,name,a,b / 17,Ann,1,2 / 8,Bob,3,4", [{"skip_cols": [2]}, {"row_labels": True}]),
        ("row,a,b,All / x,1,2,3 / y,3,4,7 / All,4,6,10", [TOTALS]),
        (",a,b / x,1,2 / y,3,4 / 合计,4,6", [TOTALS]),
        (",a,b,Итого / x,1,2,3 / y,3,4,7", [TOTALS]),
        (",Razem,a,b / Razem,10,4,6 / x,3,1,2 / y,7,3,4", [TOTALS]),
        (",a,b,All / x,1,2,1.5 / y,3,4,3.5 / All,2,3,2.5", [TOTALS]),
        ("id,a,b,Σ / 11,1,2,3 / 12,3,4,7", [TOTALS, {"row_labels": True}]),
        (",a,b,Summe,Anteil / x,1,2,3,0.3 / y,3,4,7,0.7", [TOTALS]),
        ("id,no,a,b / 1,101,1,2 / 2,102,3,4", [{"skip_cols": [2]}, {"row_labels": True}]),
        ("1,2 / 3,4 / 4,6", [TOTALS]),
        ("2 2 / 1 2 / 3 4", [{"skip": 1}]),
        ("name,Staff ID,a,b / Ann,7,1,2 / Bob,3,3,4", [{"skip_cols": [2]}]),
        ("name,id,a,b,year / Ann,7,1,2,2024 / Bob,3,3,4,2024", [{"skip_cols": [2, 5]}]),
        (",v,v / ,0,1 / 0,1,2 / 1,3,4", [{"skip": 1}]),
        (",a,b / x,1,2 / y,3,4 / S,4,6 / M,2,3 / SD,1.4,1.4", [TOTALS]),
        ("Run 3 / 1 2 / 3 4", [{"skip": 1}]),
        ("w,j,s / Ann,1,1 / Ann,2,2 / Bob,1,3 / Bob,2,3 / Bob,2,1", [PAIRS, {"repeats": "sum"}]),
        (",who,job,w / p,Ann,a,1 / q,Ann,b,2 / r,Bob,a,3 / s,Bob,b,4", [PAIRS, {"skip_cols": [1]}]),
        ("Fit of 2024 / \n1 2 / 3 4", []),
        ("Fit on day 7 / \nw id a b / p 9 1 2 / q 8 3 4", [{"skip_cols": [2]}]),
    ],
)
def test_the_advice_leads_to_the_matrix(asked, text, answers):
    assert asked(lines(text), answers) == TEN


def test_a_row_that_happens_to_be_a_sum_stays_beside_the_total(asked):
    text = ",a,b / x,1,2 / y,3,4 / z,4,6 / Alle,8,12"
    assert asked(lines(text), [TOTALS]) == [*TEN, [4, 6]]


def test_the_question_names_all_that_would_be_left_out(entries):
    with pytest.raises(WeightsError, match=r"line 4 and column 4 \(with all after it\) may be"):
        entries(lines(",a,b,c,d / x,1,2,3,1 / y,1,1,2,5 / T,2,3,5,6"))


def test_rounded_totals(asked):
    text = ",a,b,c,Yht / x,0.33,0.33,0.33,1.00 / y,0.17,0.17,0.67,1.00"
    assert asked(lines(text), [TOTALS]) == [[0.33, 0.33, 0.33], [0.17, 0.17, 0.67]]
    text = ",a,b / x,1.26,2.31 / y,3.15,4.48 / Alle,4.4,6.8"
    assert asked(lines(text), [TOTALS]) == [[1.26, 2.31], [3.15, 4.48]]


def test_a_total_may_be_rounded_far_or_lack_its_corner(asked):
    text = ",a,b,c,Suma / x,0.1,0.2,0.4,1 / y,0.3,0.6,0.4,1 / z,0.9,0.8,0.7,2"
    assert asked(lines(text), [TOTALS]) == [[0.1, 0.2, 0.4], [0.3, 0.6, 0.4], [0.9, 0.8, 0.7]]
    assert asked(lines(",a,b,S / x,1,2,3 / y,3,4,7 / S,4,6,"), [TOTALS], empty=0) == TEN


@pytest.mark.parametrize("end", ["", " / Total,7,13"])
@pytest.mark.parametrize("options", [{}, TOTALS])
def test_subtotals_are_never_entries(entries, end, options):
    text = ",a,b / x,1,2 / y,3,4 / I,4,6 / z,2,2 / w,1,5 / II,3,7" + end
    with pytest.raises(WeightsError, match="line 4 may be a subtotal"):
        entries(lines(text), **options)


@pytest.mark.parametrize(
    ("text", "answer", "shape"),
    [
        ("Nr;Mo;Di;Mi / 1;3;2;5 / 2;1;4;2", {"row_labels": True}, (2, 3)),
        ("no,a,b / 5,1,0 / 8,1,1 / 9,0,1", {"row_labels": True}, (3, 2)),
        ("no,a,b,c / 101,1,1,0 / 205,0,1,1", {"row_labels": True}, (2, 3)),
        (",a,b,c,Rang / x,5,2,7,2 / y,3,9,4,1 / z,1,2,2,3", {"skip_cols": [5]}, (3, 3)),
        (",year,a,b,c / x,2020,1,2,4 / y,2020,3,4,1", {"skip_cols": [2]}, (2, 3)),
        ("1 2 0.5 / 2 3 0.25 / 3 4 0.1 / 4 1 0.7", {"format": "edges"}, (4, 4)),
        ("w,j,s,t / A,1,5,2 / B,3,2,2 / A,2,4,7 / B,1,1,9", {"format": "table"}, (4, 3)),
    ],
)
def test_names_with_few_signs(asked, text, answer, shape):
    assert np.shape(asked(lines(text), [answer])) == shape


@pytest.mark.parametrize(
    "text",
    [
        "who,job,ok / Ann,0,1 / Ann,1,0 / Bob,0,1 / Bob,1,1",
        "0,0,1 / 0,1,0 / 1,0,1 / 1,1,1",
        ",0,1,2 / 0,0,0,1 / 1,0,1,0 / 2,1,0,1 / 3,1,1,1",
    ],
)
def test_pairs_that_hold_only_zeros_and_ones(asked, text):
    assert asked(lines(text), [PAIRS], header=True if text[0] == "," else None) == [[1, 0], [1, 1]]


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize(
    ("place", "extra", "answer"),
    [
        (0, lambda a: [2, 3, 5, 8, 9, 12, 14, 15], None),
        (0, lambda a: np.arange(51, 59), None),
        (5, lambda a: (-a.sum(1)).argsort().argsort() + 1, {"skip_cols": [6]}),
        (5, lambda a: a.max(1), TOTALS),
        (5, lambda a: a.min(1), TOTALS),
        (0, lambda a: a.mean(1).round(), TOTALS),
    ],
)
def test_a_line_that_chance_would_not_give(asked, place, extra, answer, labelled):
    matrix = np.random.default_rng(0).integers(0, 30, (8, 5))
    frame = pd.DataFrame(matrix).add_prefix("c")
    assert asked(frame.to_csv(index=False, header=labelled), []) == matrix.tolist()
    frame.insert(place, "z", extra(matrix))
    text = frame.to_csv(index=False, header=labelled)
    assert asked(text, [answer or {"row_labels": True}]) == matrix.tolist()


@pytest.mark.parametrize("shape", [(6, 9), (9, 6), (12, 12)])
def test_patterns_and_scales_in_the_entries_are_no_ids(entries, shape):
    rng, (i, j) = np.random.default_rng(0), np.indices(shape)
    scaled = (rng.random(shape) * 1e5 * rng.lognormal(0, 0.7, shape[1])).round()
    for matrix in abs(i - j), np.maximum(i, j) + 1, (i + j) % shape[1] + 1, scaled:
        frame = pd.DataFrame(matrix).add_prefix("c").add_prefix("r", axis=0)
        assert entries(frame.to_csv()) == matrix.tolist()


def test_numbers_that_frame_a_table_are_no_symmetry(asked):
    text = lines("0 1 2 3 4 / 1 5 2 7 3 / 2 3 9 4 4 / 3 8 1 6 2")
    assert np.shape(asked(text, [{"header": True}, {"row_labels": True}])) == (3, 4)


def test_a_short_list_of_edges(asked):
    assert permanent(asked(lines("1 2 / 2 3 / 3 1"), [{"format": "edges"}])) == 2
    assert permanent(asked(lines("1 2 5 / 2 3 1 / 3 4 2 / 4 1 1"), [{"format": "edges"}])) == 121


def test_bipartite_leaves_open_whether_a_square_is_a_matrix(asked):
    text = lines("1 2 3 / 4 5 6 / 7 8 10")
    assert asked(text, [{"format": "table"}], bipartite=True) == NINE
    assert permanent(asked(text, [{"format": "edges"}], bipartite=True)) == 180


def test_konect_declares_nodes_with_no_edge(entries):
    text = lines("% bip unweighted / % 3 2 3 / 1 1 / 1 2 / 2 2")
    assert entries(text, format="edges") == [[1, 1, 0], [0, 1, 0]]
    assert entries(text, format="edges", gaps="ignore") == [[1, 1], [0, 1]]
    text = lines("% sym unweighted / % 1 3 3 / 2 3")
    assert entries(text, format="edges") == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_a_labelled_matrix_is_no_list_of_pairs(asked):
    assert asked(lines(",a,b / x,1,2 / y,3,4"), [{"format": "table"}], bipartite=True) == TEN


def test_a_list_of_pairs_that_is_square(asked):
    assert asked(lines("who,job,fit / 1,1,5 / 1,2,2 / 2,1,3"), [PAIRS]) == [[5, 2], [3, 0]]


def test_an_index_is_not_taken_for_names(asked):
    text = lines("n,who,job / 1,1,1 / 2,1,2 / 3,2,1 / 4,2,2")
    assert asked(text, [PAIRS, {"skip_cols": [1]}]) == [[1, 1], [1, 1]]


def test_ids_that_fill_out_a_square(asked):
    text = "name,id,a,b / Ann,4711,1,2 / Bob,815,3,4 / Cy,2012,1,1"
    assert asked(lines(text), [{"skip_cols": [2]}]) == [*TEN, [1, 1]]
    assert asked(lines(text), [{"skip_cols": []}])[0] == [4711, 1, 2]


@pytest.mark.parametrize(
    "matrix",
    [
        [[0, 1, 2], [1, 0, 3], [2, 3, 0]],
        [[abs(i - j) for j in range(6)] for i in range(6)],
        [[i * j for j in range(1, 6)] for i in range(1, 6)],
        np.arange(16).reshape(4, 4).tolist(),
        np.ones((3, 3)).tolist(),
        np.eye(4).tolist(),
        NINE,
        NINE[:2],
        [[1, 1, 0], [0, 1, 1]],
    ],
)
@pytest.mark.parametrize("labelled", [False, True])
def test_plain_matrices_need_no_option(entries, matrix, labelled):
    frame = pd.DataFrame(matrix).add_prefix("c").add_prefix("r", axis=0)
    assert entries(frame.to_csv(header=labelled, index=labelled)) == matrix


@settings(max_examples=100)
@given(
    st.integers(1, 5).flatmap(
        lambda n: st.lists(
            st.lists(st.integers(0, 5) | st.integers(0, 3000), min_size=n, max_size=n),
            min_size=n,
            max_size=n,
        )
    ),
    st.sampled_from(" ,;\t"),
)
def test_an_all_numeric_square_table_is_a_matrix(matrix, delimiter):
    text = "\n".join(delimiter.join(map(str, row)) for row in matrix)
    assert matperm.read(io.BytesIO(text.encode())).matrix.tolist() == matrix


def test_labels_may_start_as_comments_do(read, asked):
    weights = read(lines(",a,b,c / count,1,2,3 / # of visits,3,4,5 / % done,1,1,1 / # the end"))
    assert weights.matrix.tolist() == [[1, 2, 3], [3, 4, 5], [1, 1, 1]]
    assert weights.row_labels == ("count", "# of visits", "% done")
    assert asked(lines(",a,b / % men,1,2 / % women,3,4"), []) == TEN
    assert asked(lines(",a,b / x,1,2 / # old,9,9 / y,3,4"), []) == TEN
    assert asked(lines(",a,b / # of x,1,2 / 2020,3,4"), []) == TEN
    assert asked(lines("        a  b / # of x  1  2 / y       3  4"), []) == TEN
    wide = lines(",a,b,c / x,1,2,3 / # seen,4,5,6")
    assert asked(wide, [{"comments": False}]) == NINE[:2]
    assert asked(wide, [{"comments": True}]) == NINE[:1]
    tags = lines("go,ann,1 / go,bob,2 / #rust,ann,3 / #rust,bob,4")
    assert asked(tags, [{"comments": False}], bipartite=True) == TEN


def test_matrices_one_below_another(asked):
    assert len(asked("0.5,2\n3,4\n\n5,6\n7,1\n", [{"format": "table"}])) == 4


def test_a_graph_is_not_taken_for_rows_and_columns(asked):
    ring = lines("1 2 / 2 3 / 3 4 / 4 5 / 5 6 / 6 1")
    both_ways = ring + lines("2 1 / 3 2 / 4 3 / 5 4 / 6 5 / 1 6")
    for text, nodes, count in (ring, "shared", 2), (ring, "separate", 1), (both_ways, "shared", 2):
        assert permanent(asked(text, [{"nodes": nodes}], bipartite=True)) == count
    assert permanent(asked(lines("a b / b c"), [{"nodes": "shared"}], bipartite=True)) == 0
    with pytest.raises(WeightsError, match="odd cycle"):
        asked(lines("a b / b c / c a"), [{"nodes": "shared"}], bipartite=True)


def test_konect_declares_rows_and_columns(entries):
    text = lines("% bip unweighted / 1 1 / 1 2 / 2 2 / 2 3 / 3 3 / 3 1")
    assert permanent(entries(text, format="edges")) == 2


def test_a_size_line_is_no_pair(asked):
    text = lines("2 2 3 / 1 1 1 / 1 2 1 / 2 1 1")
    assert asked(text, [{"skip": 1}], "m.mtx", bipartite=True) == [[1, 1], [1, 0]]
    assert permanent(asked(lines("4 3 / 1 2 / 2 3 / 3 4"), [{"skip": 1}], "a.edges")) == 1
    with pytest.raises(WeightsError, match="some nodes have no edge"):
        asked(lines("3 3 2 / 1 1 1 / 2 2 1"), [], bipartite=True)


@pytest.mark.parametrize(
    "text",
    [
        "{{1, 2, 3}, {4, 5, 6}, {7, 8, 10}}",
        str(np.array(NINE)),
        repr(np.array(NINE, np.float32)),
        np.array2string(np.array(NINE, float), max_line_width=12),
        "[1 2 3; 4 5 6; 7 8 10]",
        "Float32[1 2 3; 4 5 6; 7 8 10]",
        "(* Created with the Wolfram Language *)\n{{1, 2, 3}, {4, 5, 6}, {7, 8, 1.*^1}}",
        "A = [1, 2, 3;\n 4, 5, 6;\n 7, 8, 10];",
        "[1 2 3\n 4 5 6\n 7 8 10]",
        "[[1 2 3]; [4 5 6]; [7 8 10]]",
        "[1 2 3]\n[4 5 6]\n[7 8 10]",
        "((1, 2, 3), (4, 5, 6), (7, 8, 10))",
        "a = np.array([[1, 2, 3], [4, 5, 6], [7, 8, 10],])",
        "     [,1] [,2] [,3]\n[1,]    1    2    3\n[2,]    4    5    6\n[3,]    7    8   10",
        "1.D0 2.0d0 0.3D1\n4D+00 0.50D1 6\n7 8 0.100D2",
        "# name: A\n# type: matrix\n# rows: 3\n# columns: 3\n 1 2 3\n 4 5 6\n 7 8 10\n\n",
    ],
)
def test_what_other_programs_print(entries, text):
    assert entries(text) == NINE


@pytest.mark.parametrize(
    "text",
    [
        str(np.ones((50, 50))),
        "[1 2; 3 4]'",
        "inv([1 2; 3 4])",
        "np.exp([[1, 2], [3, 4]])",
        "011\n101\n110",
        "matrix(c(1, 2, 3, 4), nrow = 2)",
        "np.array([1, 2, 3, 4]).reshape(2, 2)",
        "{{{1, 2}, {3, 4}}, {{1, 2}, {3, 4}}}",
    ],
)
def test_a_literal_is_never_read_in_part(entries, text):
    with pytest.raises(WeightsError):
        entries(text)


@pytest.mark.parametrize(
    "text",
    [
        "x,,x / ,x, / x,x,",
        "x;;X / ;x; / x;x;",
        ",a,b,c / Ann,✓,,✓ / Bob,,✓, / Cy,✓,✓,",
        "Shifts / ,x,y,z / x,x,-,x / y,,x, / z,x,x",
        "\t1\t2\t3 / 1\tja\t\tja / 2\t\tja\t / 3\tja\tja\t",
        "Ann,x,,x / Bob,,x, / Cy,x,x,",
    ],
)
def test_a_grid_of_marks(entries, text):
    assert entries(lines(text), pattern=True) == [[1, 0, 1], [0, 1, 0], [1, 1, 0]]


def test_two_different_marks_are_not_both_ones(entries):
    with pytest.raises(WeightsError):
        entries(lines(",a,b / Ann,yes,no / Bob,yes,yes"), pattern=True)


def harwell_boeing():
    scipy.io.hb_write(file := io.StringIO(), scipy.sparse.csc_matrix(np.array(NINE, float)))
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, PAIRS, {"empty": 0, "skip": 4}])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        (harwell_boeing(), "Harwell-Boeing"),
        (lines("c a ring / p edge 3 3 / e 1 2 / e 2 3 / e 3 1"), "DIMACS"),
        (lines("A = /  /    1.0e+03 * /  /  1.0 2.0 /  3.0 4.0"), "common factor"),
        ("IheA@GUAo\n", "graph6"),
        (">>graph6<<EhEG\n", "graph6"),
        (lines("*Vertices 2 / 1 a / 2 b / *Edges / 1 2"), "Pajek"),
        (lines("graph [ / node [ / id 0 / ] / ]"), "GML"),
        (lines("graph G { / 1 -- 2 / }"), "DOT"),
        (lines("# name: D / # type: diagonal matrix / # rows: 2 / # columns: 2 / 1 / 2"), "Octave"),
        (lines("# name: A / # type: matrix / # rows: 1 / # columns: 1 / 1") * 2, "Octave"),
    ],
)
def test_foreign_formats_are_named(read, text, name, options):
    with pytest.raises(WeightsError, match=name):
        read(text, "matrix.txt", **options)


@pytest.mark.parametrize(
    "text",
    [
        "[1 2 3; 4 5 6]'",
        "4 4 / 2 4 / 1 3 4 / 2 / 1 2",
        "2 / 1 2 / 3 4 / 5 6 / 7 8",
        ",a,b / x,#DIV/0!,2 / y,3,4",
    ],
)
def test_no_advice_makes_a_matrix_of_another_format(read, text):
    with pytest.raises(WeightsError) as refusal:
        read(lines(text))
    assert not advice(refusal.value)


@pytest.mark.parametrize("storage", [np.array, scipy.sparse.csc_array])
@pytest.mark.parametrize("how", [{}, {"do_compression": True}, {"format": "4"}])
def test_matlab_files(asked, storage, how):
    def saved(**variables):
        scipy.io.savemat(file := io.BytesIO(), variables, **how)
        return file.getvalue()

    matrix = storage(np.array(NINE, float))
    assert asked(saved(n=3.0, note="text", A=matrix), [], "a.mat") == NINE
    assert asked(saved(A=matrix, B=np.eye(2)), [{"sheet": "A"}], "a.mat") == NINE
    with pytest.raises(WeightsError, match="MATLAB"):
        asked(saved(A=matrix)[:-20], [], "a.mat")


def test_formulas_need_their_saved_values(entries):
    book = openpyxl.Workbook()
    for k, row in enumerate([[0.2, 0.3], [0.5, 0.1], [0.3, 0.6]], 1):
        book.active.append([*row, f"=1-A{k}-B{k}"])
    book.save(file := io.BytesIO())

    def with_values(*values):
        with zipfile.ZipFile(file) as old, zipfile.ZipFile(saved := io.BytesIO(), "w") as new:
            for name in old.namelist():
                part = old.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />")
                for value in values:
                    part = part.replace(b"<v />", b"<v>%g</v>" % value, 1)
                new.writestr(name, part)
        return saved.getvalue()

    for data in with_values(), with_values(0, 0, 0):  # XlsxWriter saves zeros.
        with pytest.raises(WeightsError, match=r"cell C1 .* open the workbook"):
            entries(data, empty=0)
    assert permanent(entries(with_values(0.5, 0.4, 0.1))) == pytest.approx(0.266)


def test_a_label_may_start_as_a_binary_format_does(read):
    assert read("BMW,1,2\nAudi,3,4\n").row_labels == ("BMW", "Audi")


def test_pairs_stay_apart_where_integers_have_32_bits():
    rows, cols = np.array([[1, 65537, 1], [5, 5, 5]], np.int32)
    assert [side.tolist() for side in repeated_pairs(rows, cols)] == [[2], [0]]
