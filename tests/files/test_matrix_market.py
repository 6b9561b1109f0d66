import gzip
import io
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st

import matperm
from matperm import WeightsError
from matperm._files.plain_lines import PlainLines

GENERAL = "%%MatrixMarket matrix coordinate real general\n"
COMPLEX = GENERAL.replace("real", "complex")
SYMMETRIC = GENERAL.replace("general", "symmetric")


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("field", ["real", "integer", "complex"])
def test_what_scipy_writes(entries, is_sparse, symmetry, field):
    rng = np.random.default_rng(1)
    matrix = rng.integers(-3, 4, (5, 4 if symmetry == "general" else 5))
    matrix = matrix * {"real": 0.37, "integer": 1, "complex": 1 + 2j}[field]
    if symmetry != "general":
        mirror = {"symmetric": matrix.T, "skew-symmetric": -matrix.T, "hermitian": matrix.T.conj()}
        matrix = matrix + mirror[symmetry]
    file = io.BytesIO()
    stored = scipy.sparse.coo_array(matrix) if is_sparse else matrix
    scipy.io.mmwrite(file, stored, symmetry=symmetry, precision=17)
    assert entries(gzip.compress(file.getvalue()), "a.mtx.gz", abs=True) == abs(matrix).tolist()
    if field != "complex":
        assert entries(file.getvalue(), "no suffix") == matrix.tolist()


@pytest.mark.parametrize(
    "text",
    [
        GENERAL + "2 2 3\n1 1 2500\n1 2 2.7\n2 1 2.7 ",
        GENERAL + "2 2 3\n1 1 2.5D+03\n1 2 2.7\n2 1 2.7\n",
        GENERAL + "2 2 3\n1 1 2500\n1 2 2,7\n2 1 2,7\n",
        "\ufeff" + GENERAL.upper() + "% é\n\n 2\t2 3\r\n1 1 2500 % note\r\n\r\n1 2 2.7\n2 1 2.7",
        SYMMETRIC + "2 2 3\n1 1 2500\n1 2 2.7\n2 1 2.7\n",
        SYMMETRIC + "2 2 2\n1 1 2500\n1 2 2.7\n",
    ],
)
def test_files_that_mmread_gets_wrong(entries, text):
    assert entries(text, "a.mtx") == [[2500, 2.7], [2.7, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n3 4\n", "not a Matrix Market header"),
        (GENERAL, "should give the numbers of rows"),
        (GENERAL + "2 2 2\n1 1 5\n", "line 2 promises 2 entries, but 1 follow"),
        (GENERAL + "2 2 1\n1 1 5\n2 2 5\n", "line 2 promises 1 entries, but 2 follow"),
        (GENERAL + "2 2 2\n1 1 5\n2 2\n", "line 4 has 2 cells where 3 .* 'real' in the header"),
        (GENERAL + "2 2 1\n\n0 1 5\n", "line 4: the row must be .* from 1 to 2"),
        (GENERAL + "2 2 1\n1 1.5 5\n", "line 3: the column must be a whole number"),
        (GENERAL + "2 2 1\n1 inf 5\n", "line 3: the column must be a whole number"),
        (GENERAL + "2 2 1\n1 1 5x\n", "line 3, column 3: '5x' is not a number"),
        (GENERAL + "2 2 1\n1 1 nan\n", "line 3, column 3: 'nan' is not a number"),
        (GENERAL + "2 2 1\n1 1 2,700\n", "line 3: 2,700 is 2700 with decimal"),
        (GENERAL + "2 2 2\n1 1 5\n1 1 5\n", 'line 4 repeats the pair of line 3.*repeats="sum"'),
        (SYMMETRIC + "2 2 2\n1 2 5\n2 1 6\n", "line 3 and line 4 .* different weights"),
        (SYMMETRIC + "2 3 0\n", "is square"),
        (COMPLEX + "1 1 1\n1 1 3 4\n", "line 3 is complex.*another matrix"),
        (COMPLEX + "1 2 2\n1 1 0 0\n1 2 1e-400 0\n", "line 4 lies outside the range"),
        (COMPLEX + "1 1 1\n1 1 0 -1e-400\n", "line 3 lies outside the range"),
        (COMPLEX + f"1 1 1\n1 1 {10**400} 0\n", "line 3 lies outside the range"),
    ],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(WeightsError, match=message):
        read(text, "a.mtx")


def test_repeats(entries):
    text = GENERAL + "1 2 3\n1 1 5\n1 2 1\n1 1 5\n"
    assert entries(text, repeats="sum") == [[10, 1]]
    assert entries(text, repeats="once") == [[5, 1]]
    assert entries(text, pattern=True) == [[1, 1]]
    assert entries(text, repeats="sum", log=True) == [[5 + np.log(2), 1]]


def test_a_stored_zero_is_an_allowed_pair_only_among_logs(read, entries):
    text = GENERAL + "2 2 2\n1 1 0\n2 2 -3\n"
    assert read(text, log=True).matrix.data.tolist() == [0, -3]
    assert entries(text, pattern=True) == [[0, 0], [0, 1]]


@pytest.mark.parametrize("large", [2**53 + 1, 10**30 + 1])
def test_large_integers_keep_every_digit(read, large):
    text = SYMMETRIC.replace("real", "integer") + f"2 2 1\n2 1 {large}\n"
    assert read(text).matrix.data.tolist() == [large, large]


@given(st.text("0123456789.eE+-", min_size=1, max_size=8) | st.floats().map(repr))
@example("1e400")
@example("1e-400")
@example("4.9e-324")
def test_a_number_reads_the_same_however_its_line_is_spaced(number):
    def outcome(gap):
        text = f"{GENERAL}1 2 2\n1 1 5\n1 2{gap}{number}\n"
        try:
            return matperm.read(io.BytesIO(text.encode())).matrix.data[1]
        except WeightsError as error:
            return str(error)

    assert outcome(" ") == outcome("  ")


FIELD = st.text("0123456789.eE+- x", max_size=4) | st.from_regex(r"[0-9]{1,60}", fullmatch=True)


@given(st.lists(FIELD, min_size=3, max_size=3).map(" ".join), st.integers(0, 12))
@example("1 1 1.2.3", 0)
@example("1 1 1e5e5", 0)
@example("1 1 -.5E+07", 9)
@example("1 1.5", 0)
def test_plain_lines_are_those_that_the_pattern_matches(line, before):
    is_plain = re.fullmatch(r"\d+ \d+ -?\d*\.?\d+([eE][-+]?\d+)?", line)
    text = "top\n" + "1 2 3.5\n" * before + line + "\n4 5 6\n"
    stream = PlainLines(b"head\n", text.encode(), 4, (before + 2, 2, 1))
    assert stream.read().decode() == "head\n" + text[4:] * bool(is_plain)
    assert stream.is_complete == bool(is_plain)


@pytest.mark.parametrize("at", [0, 99_999])
def test_a_long_file_is_checked_throughout(read, at):
    lines = [f"{k + 1} 1 0.5\n" for k in range(100_000)]
    assert read(f"{GENERAL}100000 1 100000\n" + "".join(lines)).matrix.sum() == 50_000
    lines[at] = lines[at].replace("0.5", "0.5.5")
    with pytest.raises(WeightsError, match=f"line {at + 3}, column 3"):
        read(f"{GENERAL}100000 1 100000\n" + "".join(lines))


@pytest.mark.parametrize("promised", [150_000, 250_000])
def test_a_long_file_with_the_wrong_count_is_refused(read, promised):
    lines = "".join(f"{k + 1} 1 0.5\n" for k in range(200_000))
    with pytest.raises(WeightsError, match=f"promises {promised:,} entries, but 200,000 follow"):
        read(f"{GENERAL}300000 1 {promised}\n" + lines)


def test_a_fraction_among_integers_is_not_cut_off(entries):
    assert entries(GENERAL.replace("real", "integer") + "1 1 1\n1 1 2.5\n") == [[2.5]]


def test_the_banner_counts_for_more_than_the_suffix(entries):
    assert entries(GENERAL + "2 2 1\n1 2 5\n", "a.edges") == [[0, 5], [0, 0]]


def test_no_entries(entries):
    assert entries(SYMMETRIC + "2 2 0\n") == [[0, 0], [0, 0]]


def test_public_files_agree_with_scipy(outside_data):
    paths = sorted(outside_data.glob("*/*.mtx*"))
    assert paths
    for path in paths:
        ours, theirs = map(
            scipy.sparse.csr_array, (matperm.read(path).matrix, scipy.io.mmread(path))
        )
        assert (ours != theirs).nnz == 0, path
