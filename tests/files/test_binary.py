"""Workbooks, NumPy, SciPy and JSON files, and the limits on size."""

import datetime
import gzip
import io
import os
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse

import matperm
from matperm import WeightsError

MATRIX = np.array([[1.234, 0], [3, 4]])


def saved(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def test_a_workbook_with_a_title_a_margin_and_notes(read):
    rows = [
        ["Weights"],
        [],
        [None, None, 2020, "b"],
        [None, "x", 1.234, "0,5"],
        [None, "y", 3, True],
    ]
    weights = read(workbook(notes=[["See the next sheet"]], data=rows), "a.xlsx")
    assert weights.matrix.tolist() == [[1.234, 0.5], [3, 1]]
    assert (weights.row_labels, weights.col_labels) == (("x", "y"), ("2020", "b"))


def test_sheets_are_chosen_by_name(entries):
    data = workbook(May=[[5]], June=[[7]])
    with pytest.raises(WeightsError, match="'May', 'June' all hold numbers"):
        entries(data)
    with pytest.raises(WeightsError, match="no sheet 'July'"):
        entries(data, sheet="July")
    assert entries(data, sheet="June") == [[7]]


@pytest.mark.parametrize("cell", ["#DIV/0!", datetime.date(2024, 1, 2)])
def test_errors_and_dates_are_not_weights(read, cell):
    with pytest.raises(WeightsError, match=f"row 2, column 2: '{cell}"):
        read(workbook(data=[[5, 2], [3, cell]]), empty=0)


def test_an_edge_list_in_a_workbook(entries):
    data = workbook(data=[["worker", "job", "weight"], ["a", 1, 1.234], ["b", 2, 4]])
    assert entries(data, bipartite=True) == [[1.234, 0], [0, 4]]


@pytest.mark.parametrize(
    "data",
    [
        saved(np.save, MATRIX),
        saved(np.save, np.asfortranarray(MATRIX, ">f8")),
        gzip.compress(saved(np.save, MATRIX)),
        saved(np.savez_compressed, anything=MATRIX),
        *(
            saved(scipy.sparse.save_npz, scipy.sparse.coo_array(MATRIX).asformat(form))
            for form in ("csr", "csc", "coo", "dia", "bsr")
        ),
        "[[1.234, 0], [3, 4]]",
        '[["1.234", false],\n [3, 4e0]]',
        '[["", "a", "b"], ["x", 1.234, 0], ["y", 3, 4]]',
        pd.DataFrame(MATRIX).to_json(orient="split"),
    ],
    ids=lambda data: None if isinstance(data, str) else "binary",
)
def test_arrays_say_what_they_are(entries, data):
    assert entries(data, "no suffix") == MATRIX.tolist()


def test_numbers_in_json_are_never_labels(entries):
    assert entries("[[0, 1], [5, 2], [3, 4]]") == [[0, 1], [5, 2], [3, 4]]


def test_json_keeps_every_digit(entries):
    assert entries(f"[[{10**30 + 1}, 9007199254740993.0]]") == [[10**30 + 1, 2**53 + 1]]
    assert entries("[[1e-400, 0]]") == [[Decimal("1e-400"), 0]]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_pickles_are_never_loaded(read, tmp_path, save):
    with pytest.raises(WeightsError, match="pickled"):
        read(saved(save, np.array([[Trap(tmp_path / "sprung")]])))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (saved(np.save, MATRIX)[:-9], "not a usable NumPy array"),
        (saved(np.save, [["a"]]), "not numbers"),
        (saved(np.save, [1.0, 2.0]), "shape"),
        (saved(np.save, [[1, np.nan]]), r"entry \(0, 1\) is NaN"),
        (saved(np.savez, a=MATRIX, b=MATRIX), "not one matrix"),
        (saved(np.savez, a=MATRIX)[:-30], "damaged or cut short"),
        (
            saved(np.savez, format="csc", shape=(1, 1), data=[1], indices=[9**9], indptr=[0, 1]),
            "not a usable sparse matrix",
        ),
        (gzip.compress(b"1,2\n3,4\n")[:-6], "damaged or cut short"),
        (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
        ("[[1, 2],\n [3, 4]", "line 2, column 8: it is not JSON"),
        ("[[5, 2], [3]]", "row 2 has 1 cell"),
        ("[[5, 2], [3, null]]", "row 2, column 2: 'null'"),
        ("[[[5]]]", "stack"),
        ("[[5, 2], [3, [4]]]", "row 2, column 2"),
        ("[" * 100_000, "array of rows"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "binary",
)
def test_faults(read, data, message):
    with pytest.raises(WeightsError, match=message):
        read(data)


def test_a_stream_is_read_and_left_open():
    stream = io.BytesIO(b"5 2\n3 4\n")
    assert matperm.read(stream).shape == (2, 2)
    assert not stream.closed


UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
import matperm
for path in sys.argv[1:]:
    try:
        matperm.read(path)
    except matperm.WeightsError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_oversized_files_are_refused_within_2_gb(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    npy_header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 10**12)}
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        z.writestr("a.npy", bytes(2**28 + 1))
    files = {
        "rows.mtx": b"%%%%MatrixMarket matrix coordinate real general\n%d 5 1\n1 1 1\n" % 10**12,
        "dense.mtx": b"%%MatrixMarket matrix array real symmetric\n90000 90000\n1\n",
        "endless.csv.gz": gzip.compress(b"0," * 2**22) * 1000,
        "lines.csv.gz": gzip.compress(b"\n" * 2**23) * 7,
        "far.xlsx": saved(book.save),
        "claims.npy": saved(np.lib.format.write_array_header_1_0, npy_header),
        "claims.npz": saved(np.savez, format="coo", shape=(10**12, 1), data=[], row=[], col=[]),
        "packed.npz": archive.getvalue(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    child = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *files],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    for name, line in zip(files, child.stdout.splitlines(), strict=True):
        assert line.startswith(name)
        assert "limit" in line or "claims" in line.removeprefix(name)
