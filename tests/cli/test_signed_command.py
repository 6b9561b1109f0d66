from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

MATRIX = np.array([[1 + 2j, -3], [0.5j, 4 - 1e-3j]])
VALUE = (1 + 2j) * (4 - 1e-3j) - 1.5j


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("z.npy", lambda path: np.save(path, MATRIX)),
        ("z.mtx", lambda path: io.mmwrite(path, sparse.coo_array(MATRIX))),
        ("z.mat", lambda path: io.savemat(path, {"z": MATRIX})),
        ("z.txt", lambda path: np.savetxt(path, MATRIX)),
        ("z.csv", lambda path: np.savetxt(path, MATRIX, delimiter=",")),
        ("z.csv --header --row-labels", lambda path: pd.DataFrame(MATRIX).to_csv(path)),
        ("z.csv", lambda path: path.write_text("1+2i,-3\n0.5i,4 - 1e-3i\n")),
        ("z.txt", lambda path: path.write_text(str(MATRIX.tolist()))),
        ("z.txt", lambda path: path.write_text("[1+2i -3; .5i 4-0.001i]")),
    ],
)
def test_complex_entries_in_any_format(cli, name, write):
    write(Path(name.split()[0]))
    found = cli(f"signed {name} --json").json()
    assert abs(complex(found["value"]) - VALUE) <= found["error_bound"] < 1e-12


def test_a_zero_or_a_negligible_part_may_have_any_exponent(cli):
    Path("z.csv").write_text("2+1e-400j,0e-400+0.0e+12j\n1,1j\n")
    assert complex(cli("signed z.csv --json").json()["value"]) == 2j


def test_whole_numbers_are_exact_and_lines_repeat(cli):
    Path("h.csv").write_text(",a,b\nx,1,1\ny,1,-1\n")
    assert cli("signed h.csv").out.split() == ["permanent", "0", "trust", "exact"]
    # That is 20!² times a central binomial coefficient.
    found = cli("signed h.csv --row-repeats 20,20 --col-repeats 20,20 --json").json()
    assert int(found["value"]) == 2432902008176640000**2 * 184756


def test_a_stack_gives_a_row_for_each_member(cli):
    np.save("stack.npy", [[[0.5, 1], [1, -1]], [[0.5, 0], [1, 0]]])
    _, first, second = (line.split() for line in cli("signed stack.npy").out.splitlines())
    assert first[1:5] == ["0.5", "proven", "to", "within"]
    assert second[1:] == ["0.0", "exact"]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("1j,x\n1j,5\n", "", "line 1, column 2: 'x' is not a number"),
        ("1j,1j\n1j\n", "", "line 2, column 2 is NaN"),
        ("1,-inf\n1,5\n", "", "line 1, column 2 is not finite"),
        ("1j,0\n0,1e-400\n", "", "line 2, column 2 lies outside the range"),
        ("1j,0\n0,0 - 0.01e-400i\n", "", "line 2, column 2 lies outside the range"),
        ("(1e-400+0j),0\n0,1\n", "", "line 1, column 1 lies outside the range"),
        ("1j,0\n0,1e400j\n", "", "line 2, column 2 lies outside the range"),
        ("1,-2\n3,4\n", "--row-repeats 1,2", "3 rows and 2 columns"),
        ("1,-2\n3,4\n", "--row-repeats 2", "--row-repeats has shape"),
        ("1,-2\n3,4\n", "--seconds 1e-12", "--seconds none"),
    ],
)
def test_refusals(cli, text, options, words):
    Path("bad.csv").write_text(text)
    status, out, errors = cli(f"signed bad.csv {options}")
    assert (status, out) == (1, "")
    assert words in errors[0]


def test_the_other_commands_point_here(cli):
    np.save("z.npy", MATRIX)
    np.save("x.npy", MATRIX.real)
    Path("z.csv").write_text("1+2j,3\n4,5j\n")
    for name in ("z.npy", "x.npy", "z.csv"):
        assert "'matperm signed FILE'" in cli(name).errors[0]
