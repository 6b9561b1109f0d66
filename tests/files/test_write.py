import csv

import numpy as np
import openpyxl
import pytest
import python_calamine
import scipy.io
import scipy.sparse

import matperm
from matperm._files.write import Labels, Output, marginals_output, samples_output, write

PAIRS = np.array([[1 / 3, 2 / 3, 0], [2 / 3, 1e-300, 1 / 3]])
LABELS = Labels(("=A1", 'Zoë, "Z"'), ("@x", "-1", "'+y"))


def records(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".mtx", ".mtx.gz", ".npz", ".npy"])
@pytest.mark.parametrize("storage", [np.array, scipy.sparse.csr_array])
def test_marginals_read_back_with_their_labels(tmp_path, suffix, storage):
    path = tmp_path / f"marginals{suffix}"
    write(path, marginals_output(storage(PAIRS), None, LABELS))
    is_list = storage is not np.array and "sv" in suffix
    weights = matperm.read(path, bipartite=is_list)
    assert scipy.sparse.csr_array(weights.matrix).toarray().tolist() == PAIRS.tolist()
    assert (weights.row_labels, weights.col_labels) == (
        LABELS if suffix != ".npy" else (None, None)
    )


def test_scipy_opens_what_is_written(tmp_path):
    for name, load in (("a.mtx", scipy.io.mmread), ("a.npz", scipy.sparse.load_npz)):
        write(tmp_path / name, marginals_output(scipy.sparse.csr_array(PAIRS), None, LABELS))
        assert load(tmp_path / name).toarray().tolist() == PAIRS.tolist()


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    write(path := tmp_path / "a.csv", marginals_output(PAIRS, None, LABELS))
    assert records(path)[0] == ["", "'@x", "-1", "''+y"]
    assert records(path)[1][0] == "'=A1"


@pytest.mark.parametrize("storage", [np.array, scipy.sparse.csr_array])
def test_labels_stay_text_in_a_workbook(tmp_path, storage):
    labels = Labels(("=A1", "#N/A"), ("{=B2}", "007", "a\x1b_x0041_b"))
    write(path := tmp_path / "a.xlsx", marginals_output(storage(PAIRS), None, labels))
    cells = [cell for row in openpyxl.load_workbook(path).active for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert {"=A1", "#N/A", "{=B2}", "007"} <= {cell.value for cell in cells}
    rows = (
        python_calamine.load_workbook(path)
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert any(labels.cols[2] in row for row in rows)
    numbers = [cell for row in rows for cell in row if isinstance(cell, float) and cell]
    np.testing.assert_allclose(numbers, PAIRS[PAIRS > 0], rtol=1e-15)


def test_what_a_workbook_cannot_hold_is_refused(tmp_path):
    for width, rows in ((20_000, None), (1, ["x" * 40_000])):
        with pytest.raises(ValueError, match=r"write a \.csv"):
            write(
                tmp_path / "a.xlsx", marginals_output(np.ones((1, width)), None, Labels(rows, None))
            )
    assert not list(tmp_path.iterdir())


def test_unmatched_probabilities_frame_the_table(tmp_path):
    unmatched = np.array([0.25]), np.array([0.5, 0.75])
    output = marginals_output(np.array([[0.5, 0.25]]), unmatched, Labels(None, None))
    write(path := tmp_path / "a.csv", output)
    assert path.read_text() == ",1,2,(unmatched)\n1,0.5,0.25,0.25\n(unmatched),0.5,0.75,0.0\n"


def test_samples_mark_unassigned_rows(tmp_path):
    columns = np.ma.masked_equal([[2, 0], [-1, 1]], -1)
    for suffix in (".csv", ".mtx", ".npy"):
        write(tmp_path / f"a{suffix}", samples_output(columns, 3, LABELS, suffix))
    assert records(tmp_path / "a.csv") == [["'=A1", 'Zoë, "Z"'], ["''+y", "'@x"], ["", "-1"]]
    assert scipy.io.mmread(tmp_path / "a.mtx").tolist() == [[3, 1], [0, 2]]
    assert np.load(tmp_path / "a.npy").tolist() == [[2, 0], [-1, 1]]


def test_sparse_marginals_list_the_unmatched_lines_last(tmp_path):
    unmatched = np.array([0.25]), np.array([1, 0.25])
    output = marginals_output(scipy.sparse.csr_array([[0, 0.75]]), unmatched, Labels(["a"], None))
    write(path := tmp_path / "a.csv", output)
    lines = ["a,2,0.75", "a,(unmatched),0.25", "(unmatched),1,1.0", "(unmatched),2,0.25"]
    assert path.read_text().split()[1:] == lines


def test_a_draw_that_assigns_nothing_keeps_its_line(tmp_path):
    columns = np.ma.masked_equal([[-1], [0]], -1)
    write(path := tmp_path / "a.csv", samples_output(columns, 1, Labels(None, None), ".csv"))
    assert records(path) == [["1"], [""], ["1"]]


def test_a_file_is_replaced_only_by_a_complete_one(tmp_path):
    def interrupted(cells):
        yield from [["1", "2"]] * 100_000
        raise KeyboardInterrupt

    path = tmp_path / "a.csv"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt):
        write(path, Output(None, Labels(None, None), interrupted))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    (link := tmp_path / "link.csv").symlink_to(path)
    write(link, Output(None, Labels(None, None), lambda cells: [["1", "2"]]))
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("1,2\n", 0o600)
