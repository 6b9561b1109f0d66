import csv
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import matperm
from matperm import WeightsError

MATRIX = [[1.5, 2, 0], [1200.25, 0.125, 3], [4, 7, 6]]
BARE = "1.5,2,0\n1200.25,0.125,3\n4,7,6\n"
LABELLED = "name,a,b,c\nZoë,1.5,2,0\nJosé M,1200.25,0.125,3\nz,4,7,6\n"


def european(text):
    return text.replace(",", ";").replace(".", ",")


def quote_all(text):
    return "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines())


RESAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": european,
    "thousands points": lambda text: european(text).replace("1200", "1.200"),
    "thousands spaces": lambda text: european(text).replace("1200", "1\xa0200"),
    "thousands commas": lambda text: text.replace("1200.25", '"1,200.25"'),
    "quoted decimal commas": lambda text: quote_all(text).replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned": lambda text: text.replace(",", "    "),
    "aligned decimal commas": lambda text: text.replace(",", "   ").replace(".", ","),
    "markdown": lambda text: "|" + text.replace(",", " | ").replace("\n", "|\n|")[:-1],
    "spaces after commas": lambda text: text.replace(",", ", "),
    "quoted": quote_all,
    "quoted after spaces": lambda text: quote_all(text).replace('","', '", "'),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "trailing separators": lambda text: text.replace("\n", ",\n") + ",,,\n",
    "one trailing separator": lambda text: text[:-1] + ",\n",
    "title": lambda text: "Weights, as of May 2024\n\n" + text,
    "padded title": lambda text: "Weights,,\n,,\n" + text,
    "export details": lambda text: "Exported,2024-05-01\nRun 7\n" + text,
    "comments": lambda text: "# 1,2,3\n" + text + "# end,1,2,3\n",
    "excel hint": lambda text: "sep=;\n" + european(text),
    "fenced": lambda text: f"```csv\n{text}```\n",
    "no final newline": str.strip,
    "fortran and percent": lambda text: text.replace("1.5", "0.15D+01").replace("0.125", "12.5%"),
}


@pytest.mark.parametrize("resave", RESAVED)
def test_the_same_matrix_however_it_is_saved(read, resave):
    bare, labelled = read(RESAVED[resave](BARE)), read(RESAVED[resave](LABELLED))
    assert bare.matrix.tolist() == labelled.matrix.tolist() == MATRIX
    assert (bare.row_labels, bare.col_labels) == (None, None)
    assert (labelled.row_labels, labelled.col_labels) == (("Zoë", "José M", "z"), ("a", "b", "c"))


@pytest.mark.parametrize("title", ["Weights of run 7", "Run 7 in full"])
def test_a_title_as_wide_as_the_table(entries, title):
    assert entries(f"{title}\n\n5 2 7 1\n3 9 4 4\n") == [[5, 2, 7, 1], [3, 9, 4, 4]]
    with pytest.raises(WeightsError, match="line 1"):
        entries(f"{title}\n5 2 7 1\n3 9 4 4\n")


@pytest.mark.parametrize("label", ["gi|52", "run;7"])
@pytest.mark.parametrize("delimiter", [",", ", ", " "])
def test_a_bar_or_a_semicolon_in_a_label_is_no_delimiter(read, label, delimiter):
    weights = read(f"a,0.5,2\n{label},0.25,3\n".replace(",", delimiter))
    assert (weights.row_labels, weights.matrix.tolist()) == (("a", label), [[0.5, 2], [0.25, 3]])


def test_blanks_between_decimal_commas_which_clevercsv_misreads(entries):
    assert entries("403,78 496,01\n20,68 739,96\n") == [[403.78, 496.01], [20.68, 739.96]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(read, encoding):
    assert read(BARE.encode(encoding)).matrix.tolist() == MATRIX
    assert read(LABELLED.encode(encoding)).row_labels == ("Zoë", "José M", "z")


def test_an_accent_far_down_a_file_decides_its_encoding(read):
    text = "".join(f"row {k},0.5,0.25\n" for k in range(20_000)) + "Müller,0.5,0.25\n"
    assert read(text).row_labels[-1] == "Müller"


@pytest.mark.parametrize(
    ("text", "matrix", "rows", "cols"),
    [
        ("7", [[7]], None, None),
        ("1,2\n3,4", [[1, 2], [3, 4]], None, None),
        ("1 2 3\n4 5 6\n7 8 9", [[1, 2, 3], [4, 5, 6], [7, 8, 9]], None, None),
        ("1,2,3\n4,5,6", [[1, 2, 3], [4, 5, 6]], None, None),
        ("0,1\n1,0", [[0, 1], [1, 0]], None, None),
        ("1.5\n2.5", [[1.5], [2.5]], None, None),
        ("TRUE,FALSE\nTRUE,TRUE", [[1, 0], [1, 1]], None, None),
        ("My matrix\n5 2 3\n4 5 6\n7 8 9", [[5, 2, 3], [4, 5, 6], [7, 8, 9]], None, None),
        ("a,b\n5,2\n3,4", [[5, 2], [3, 4]], None, "ab"),
        ("x,5,2\ny,3,4", [[5, 2], [3, 4]], "xy", None),
        (",0,1\n0,5,2\n1,3,4", [[5, 2], [3, 4]], "01", "01"),
        (",7,9\nx,5,2\ny,3,4", [[5, 2], [3, 4]], "xy", "79"),
        (",a,b\n7,5,2\n9,3,4", [[5, 2], [3, 4]], "79", "ab"),
        ("id,1,2\n1,5,2\n2,3,4", [[5, 2], [3, 4]], "12", "12"),
        (
            '"a" "b" "c"\n"1" 5 5 5\n"2" 5 5 5\n"3" 5 5 5',
            [[5, 5, 5]] * 3,
            "123",
            "abc",
        ),
        ("a,b\nx,5,2\ny,3,4", [[5, 2], [3, 4]], "xy", "ab"),
        ("   0  1\n0  5  2\n1  3  4", [[5, 2], [3, 4]], "01", "01"),
        ("   a  b\nx  5  2\ny  3  4", [[5, 2], [3, 4]], "xy", "ab"),
        ("\ta\tb\nx\t5\t2\ny\t3\t4", [[5, 2], [3, 4]], "xy", "ab"),
        ("     a  b\nT 1  5  2\nT 2  3  4", [[5, 2], [3, 4]], ["T 1", "T 2"], "ab"),
        (",a,b\n#1,5,2\nNA,3,4", [[5, 2], [3, 4]], ["#1", "NA"], "ab"),
        (',a,b\n"x\ny",5,2\n1_0,3,4', [[5, 2], [3, 4]], ["x\ny", "1_0"], "ab"),
        (",,\n,,a,b\n,x,5,2\n,y,3,4", [[5, 2], [3, 4]], "xy", "ab"),
        ("| | a | b |\n|---|---|---|\n| x | 5 | 2 |\n| y | 3 | 4 |", [[5, 2], [3, 4]], "xy", "ab"),
    ],
)
def test_layouts(read, text, matrix, rows, cols):
    weights = read(text)
    assert weights.matrix.tolist() == matrix
    assert weights.row_labels == (rows and tuple(rows))
    assert weights.col_labels == (cols and tuple(cols))


@pytest.mark.parametrize(
    ("text", "message", "options", "matrix"),
    [
        ("5,2\n,4", "line 2, column 1: the cell is empty.*empty=0", {"empty": 0}, [[5, 2], [0, 4]]),
        ("5,2\n3,\n", "line 2, column 2: the cell is empty", {"empty": 0}, [[5, 2], [3, 0]]),
        ("5,NA\n3,4", "line 1, column 2: 'NA'.*empty=0", {"empty": 1}, [[5, 1], [3, 4]]),
        ("5,2\n\n3", "line 3 has 1 cell where 2 .*empty=0", {"empty": 0}, [[5, 2], [3, 0]]),
        ("5\n3,4", "line 1 has 1 cell", {"empty": 0}, [[5, 0], [3, 4]]),
        ("x,5\ny,3,4", "line 1 has 2 cells", {"empty": 0}, [[5, 0], [3, 4]]),
        ("2\n5 2\n3 4", "line 1 has 1 cell.*skip=1", {"skip": 1}, [[5, 2], [3, 4]]),
        ("0,1\n5,2\n3,4", "line 1 .* may be column labels", {"header": True}, [[5, 2], [3, 4]]),
        ("1,2\n5,2\n3,4", "header=False", {"header": False}, [[1, 2], [5, 2], [3, 4]]),
        ("1,5,2\n2,3,4", "first column.*row_labels=True", {"row_labels": True}, [[5, 2], [3, 4]]),
        ("T 1 5 2\nT 2 3 4", "column 2 .* may be IDs", {"skip_cols": [2]}, [[5, 2], [3, 4]]),
        ("id,a,b\n17,5,2\n8,3,4", "may be row labels", {"row_labels": True}, [[5, 2], [3, 4]]),
        ("id,2020,2024\nx,5,2\ny,3,4", "column labels", {"header": True}, [[5, 2], [3, 4]]),
        ("2020,2024\n5,2\n3,4", "column labels", {"header": True}, [[5, 2], [3, 4]]),
        (",2\n3,4", "line 1 starts with an empty", {"header": False, "empty": 0}, [[0, 2], [3, 4]]),
        ("1,234;2\n3;4", "line 1: 1,234 is 1234 .* 1.234", {"decimal": ","}, [[1.234, 2], [3, 4]]),
        ("1.234;2\n3;4", "line 1: 1.234 is", {"decimal": ","}, [[1234, 2], [3, 4]]),
        ('"1,234",2\n3,4', "decimal", {"decimal": "."}, [[1234, 2], [3, 4]]),
        ("x,5,2\ny,3,4\nTotal,8,6", "line 3 .* total", {"totals": True}, [[5, 2], [3, 4]]),
        ("a,b,Sum\n5,2,7\n3,4,7", "column 3 .* total", {"totals": True}, [[5, 2], [3, 4]]),
        ("source,target\n1,2", "list of pairs", {"format": "edges"}, [[0, 1], [1, 0]]),
        ("Run 1\nfrom,to\n1,2", "list of pairs", {"format": "table"}, [[1, 2]]),
        ("1 1\n1 2\n2 1\n2 2", "list of pairs", {"bipartite": True}, [[1, 1], [1, 1]]),
    ],
)
def test_a_doubt_names_its_line_and_the_option_that_settles_it(
    entries, text, message, options, matrix
):
    with pytest.raises(WeightsError, match=message):
        entries(text)
    assert entries(text, **options) == matrix


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "it is empty"),
        ("a,b\n", {}, "no numbers"),
        ("5,2\n3,4,1\n1,1", {}, "line 2 has 3 cells where 2 are expected"),
        ("x,5,2\ny,3,4,1\nz,1,1", {}, "line 2 has 4 cells"),
        ("5,2\n3,4kg", {}, "line 2, column 2: '4kg' is not a number"),
        ("n/a,n/a\n5,2\n3,4", {}, "line 1, column 1"),
        ("a,b\nn/a,n/a\n5,2\n3,4", {}, "line 2, column 1"),
        ("a,b\n?,?\n5,2\n3,4", {}, "line 2, column 1"),
        ("5,2\n#DIV/0!,4", {"empty": 0}, "line 2, column 1: '#DIV/0!'"),
        ("1,5;2\n3;4.5", {}, "line 2, column 2: '4.5' .* decimal mark"),
        ("a,b,c\n5,2,\n3,4,", {}, "line 2, column 3: the cell is empty"),
        (",1,1\n,,1\n,,", {"empty": 0, "header": False}, "line 3 is all empty"),
        ("1e99999999999,1\n1,1", {}, "line 1, column 1: .* limit"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), {}, "neither text nor"),
        (b"\xe9,5\n", {"encoding": "utf-8"}, "encoding="),
    ],
)
def test_faults_are_refused(read, text, options, message):
    with pytest.raises(WeightsError, match=f"weights.csv: .*{message}"):
        read(text, **options)


def test_decimal_commas_leave_the_labels_alone(read):
    weights = read("Lee, A.;0,5;2\nv1.2;3;4,25\n")
    assert weights.matrix.tolist() == [[0.5, 2], [3, 4.25]]
    assert weights.row_labels == ("Lee, A.", "v1.2")


def test_a_row_of_fractions_is_no_header(read):
    with pytest.raises(WeightsError, match="'1/2' is not a number"):
        read("1/2,1/3\n1,1\n2,2\n")


def test_a_whole_number_with_a_point_stays_exact(entries):
    assert entries("9007199254740993.0,0\n0,1\n")[0][0] == 2**53 + 1


def test_numbers_that_no_float_holds_stay_exact(entries):
    assert entries(f"{2**53 + 1},1\n1,{10**400}") == [[2**53 + 1, 1], [1, 10**400]]
    assert entries("1e-400,0\n0,1") == [[Decimal("1e-400"), 0], [0, 1]]
    assert entries("1e400,0\n0,1") == [[Decimal("1e400"), 0], [0, 1]]


def test_transforms(read, entries):
    assert entries("-5,0\n−3,4", abs=True) == [[5, 0], [3, 4]]
    assert entries("-5,0\n1e-400,4", pattern=True) == [[1, 0], [1, 1]]
    weights = read("-inf,0\n-1,2", log=True, unmatched_rows=-1, unmatched_cols=[0, 2])
    assert (weights.log, weights.matrix[0, 0], weights.unmatched_cols[1]) == (True, -np.inf, 2)
    with pytest.raises(ValueError, match="only one"):
        read("1", log=True, pattern=True)
    with pytest.raises(ValueError, match="format must be one of"):
        read("1", format="csv")


@pytest.mark.parametrize("write", ["to_csv", "to_string"])
def test_what_pandas_writes(read, write):
    matrix = np.random.default_rng(0).integers(0, 100, (30, 30)) / 4
    weights = read(getattr(pd.DataFrame(matrix), write)())
    assert weights.matrix.tolist() == matrix.tolist()


@settings(max_examples=300)
@given(
    shape=st.tuples(st.integers(1, 16), st.integers(1, 5)),
    scale=st.sampled_from([0, 2, 1000]),
    delimiter=st.sampled_from(",;\t |"),
    mark=st.sampled_from(".,"),
    header=st.booleans(),
    label=st.sampled_from(["", "", "r{}", "the track {}", "Smith, J{}"]),
    title=st.sampled_from(["", "Weights\n", "Weights of run 7, in full\n\n"]),
    end=st.sampled_from(["\n", "\r\n"]),
    seed=st.integers(0, 2**32),
)
def test_a_table_is_read_right_or_refused(
    shape, scale, delimiter, mark, header, label, title, end, seed
):
    rng = np.random.default_rng(seed)
    matrix = (rng.random(shape) * scale).round(2) if scale else rng.integers(0, 2, shape)
    rows = [[str(value).replace(".", mark) for value in row] for row in matrix.tolist()]
    rows = [[f"c{k}" for k in range(shape[1])]] * header + rows
    rows = [[label.format(k)] * bool(label) + row for k, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows(rows)
    # One column with decimal commas is the same text as two columns of CSV.
    options = {"delimiter": delimiter} if shape[1] == 1 else {}
    try:
        weights = matperm.read(io.BytesIO((title + text.getvalue()).encode()), **options)
    except WeightsError as error:
        if min(shape) > 1 and "may be" not in str(error):
            raise
    else:
        assert weights.matrix.tolist() == matrix.tolist()
