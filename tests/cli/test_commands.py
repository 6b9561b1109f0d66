import csv
import io
import json
import math
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import matperm
from matperm._cli.report import outward


def test_a_few_readable_lines(cli):
    status, out, errors = cli("a.csv")
    assert (status, errors) == (0, [])
    lines = dict(line.split(None, 1) for line in out.splitlines())
    assert (lines["permanent"], lines["method"]) == ("10", "exact, on 2 x 2")
    assert lines["trust"].startswith("exact")
    assert "no error bound" in cli("a.csv --method bethe").out


def test_json_has_the_fields_of_the_result(cli):
    fields = cli("a.csv --json").json()
    assert (fields["value"], fields["kind"], fields["confidence"]) == ("10", "exact", 1)
    assert fields["log_interval"][0] <= math.log(10) <= fields["log_interval"][1]
    assert cli("a.csv --json -m bethe").json()["log_interval"] is None


def test_zero_and_values_past_a_float(cli):
    fields = cli("zero.csv --json").json()
    assert (fields["value"], fields["log_value"], fields["log_interval"]) == ("0", None, [None] * 2)
    assert "no assignment exists" in cli("zero.csv").out
    Path("huge.csv").write_text("1.24e200,0\n0,1e109\n")
    assert "1.24e+309" in cli("huge.csv").out
    assert Decimal(cli("huge.csv --json").json()["value"]) == Decimal("1.24e309")


def test_settings_reach_the_method(cli):
    np.save("b.npy", matrix := np.random.default_rng(0).random((40, 40)))
    for line, method in {
        "-m estimate --rtol 0.2 --seed 5": matperm.Estimate(rtol=0.2, rng=5),
        "--seconds 0.01 --rng 3": matperm.Auto(seconds=0.01, rng=3),
        "-m modified_bethe --no-reorder --tol 1e-3": matperm.ModifiedBethe(1e-3, reorder=False),
    }.items():
        expected = matperm.permanent(matrix, method)
        assert cli(f"{line} b.npy --json").json()["log_value"] == expected.log_value


def test_weight_options(cli):
    def value(line):
        return float(cli(f"{line} --json").json()["value"])

    Path("signed.csv").write_text("-1,2\n3,-4\n")
    Path("missed.csv").write_text("Zoë,0\n[/red],0.5\n", "utf-8")
    assert (value("signed.csv --abs"), value("signed.csv --pattern")) == (10, 2)
    assert value("signed.csv --log") == pytest.approx(2 * math.cosh(5))
    assert value("a.csv --unmatched-rows 1 --unmatched-cols 1") == 10 + 10 + 1
    assert value("a.csv --unmatched-rows 0.5,0 --unmatched-cols 1") == 10 + 0.5 * 7
    assert value("named.csv --unmatched-rows missed.csv --unmatched-cols 1") == 10 + 0.5 * 7
    forbidden = "--log --unmatched-rows -inf --unmatched-cols -1e3"
    assert value(f"signed.csv {forbidden}") == pytest.approx(2 * math.cosh(5))


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("1 2\n3 4".encode("utf-16"))))
    assert cli("count -").out == "10\n"


def test_one_bad_file_does_not_lose_the_others(cli):
    status, out, errors = cli("a.csv absent.csv zero.csv")
    assert (status, errors) == (1, ["matperm: absent.csv: no such file or directory"])
    rows = [line.split()[:2] for line in out.splitlines()]
    assert rows == [["file", "permanent"], ["a.csv", "10"], ["zero.csv", "0"]]
    objects = map(json.loads, cli("absent.csv a.csv --json").out.splitlines())
    assert [(o["file"], "error" in o) for o in objects] == [("absent.csv", True), ("a.csv", False)]


def test_a_stack_gives_a_row_for_each_member(cli):
    np.save("stack.npy", [np.eye(2), np.ones((2, 2))])
    assert cli("stack.npy --json").json()["value"] == ["1", "2"]
    assert cli("stack.npy").out.splitlines()[2].split()[:2] == ["stack.npy[1]", "2"]


def test_count_prints_every_digit(cli):
    scipy.io.mmwrite("tens.mtx", 10 * scipy.sparse.eye_array(5000))
    assert cli("count tens.mtx").out == "1" + "0" * 5000 + "\n"
    assert cli("count zero.csv --json").json()["log_value"] is None
    Path("large.csv").write_text(f"{10**30 + 1},0\n0,1\n")
    assert cli("count large.csv --json").json()["value"] == str(10**30 + 1)


def test_only_bipartite_pairs_count_perfect_matchings(cli):
    Path("square.edges").write_text("1 3\n1 4\n2 3\n2 4\n")
    assert cli("count square.edges --bipartite").out == "2\n"
    assert cli("count square.edges").out == "4\n"


def test_bounds(cli):
    np.save("ones.npy", np.ones((60, 60)) + np.eye(60) * 1e-9)
    fields = cli("bounds ones.npy --json").json()
    assert fields["log_lower"] <= math.lgamma(61) <= fields["log_upper"]
    assert float(fields["lower"]) <= math.factorial(60) <= float(fields["upper"])


def test_the_columns_of_a_table_line_up(cli):
    heading, *rows = cli("bounds a.csv named.csv").out.splitlines()
    assert [row.index("proven") for row in rows] == [heading.index("trust")] * 2


def test_a_sparse_file_keeps_every_digit(cli):
    top = "%%MatrixMarket matrix coordinate integer general\n2000 2000 2000\n"
    lines = (f"{k} {k} {10**30 + 1 if k == 1 else 1}\n" for k in range(1, 2001))
    Path("large.mtx").write_text(top + "".join(lines))
    assert cli("count large.mtx").out == f"{10**30 + 1}\n"
    assert cli("marginals large.mtx").out.split()[1] == "1,1,1.0"


@pytest.mark.parametrize("log", [-800.3, -1.0, 14.69, 709.9, 1e5])
def test_printed_bounds_round_outwards(log):
    low, high = (Decimal(outward(log, 4, up)) for up in (False, True))
    assert low < Decimal(log).exp() < high < low * Decimal("1.002")


def test_plan(cli):
    assert cli("plan a.csv").out == f"{matperm.plan([[1, 2], [3, 4]])}\n"
    assert cli("plan a.csv --json").json()["seconds"] < 1


def test_marginals_go_to_standard_output_with_their_labels(cli):
    _, out, errors = cli("marginals named.csv")
    header, *rows = csv.reader(out.splitlines())
    assert (header, [row[0] for row in rows]) == (["", "'=A1", "$x^$"], ["[/red]", "Zoë"])
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), [[0.4, 0.6], [0.6, 0.4]])
    assert errors[0].split() == ["permanent", "10"]
    assert cli("marginals a.csv --json").json()["marginals"][0] == pytest.approx([0.4, 0.6])


def test_marginals_to_a_file_and_a_plot(cli):
    assert cli("marginals named.csv -o m.npy --plot m.svg").status == 0
    np.testing.assert_allclose(np.load("m.npy"), [[0.4, 0.6], [0.6, 0.4]])
    assert "$x^$" in Path("m.svg").read_text("utf-8")  # As mathematics it would not parse.
    scipy.io.mmwrite("large.mtx", scipy.sparse.eye_array(20_000))
    assert cli("marginals large.mtx --plot m.png").status == 0
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")


def test_samples_repeat_with_a_seed_and_keep_their_labels(cli):
    out = cli("sample named.csv -n 2000 --seed 1").out
    header, *draws = csv.reader(out.splitlines())
    assert (header, len(draws)) == (["[/red]", "Zoë"], 2000)
    assert draws.count(["'=A1", "$x^$"]) == pytest.approx(800, abs=90)
    assert cli("sample named.csv -n 2000 --seed 1").out == out
    fields = cli("sample zero.csv -n 50 --unmatched-rows 1 --unmatched-cols 1 --json").json()
    assert {tuple(draw) for draw in fields["columns"]} == {(0, None), (None, 0), (None, None)}


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("a.csv --method exakt", 2, "invalid choice: 'exakt'"),
        (
            "a.csv --tol 0.1",
            2,
            "--tol goes with --method loop_corrected or modified_bethe or bethe",
        ),
        ("a.csv --patern", 2, "did you mean --pattern?"),
        ("a.csv --rtol -1", 2, "rtol must be"),
        ("a.csv --rtol much", 2, "'much' is not a number"),
        ("a.csv --workers 0", 2, "at least 1"),
        ("a.csv --log --abs", 2, "--log cannot go with --pattern or --abs"),
        ("a.csv --unmatched-rows 1", 2, "give both --unmatched-rows and --unmatched-cols"),
        ("marginals a.csv -o m.doc", 2, "must end in .csv"),
        ("marginals a.csv -o no/m.csv", 2, "not a writable folder"),
        ("marginals a.csv -o a.csv", 2, "would replace the input"),
        ("marginal", 1, "start with 'matperm marginals'"),
        ("marginals zero.csv", 1, "rows 1, 2 share only column 1; allow more pairs, or give --unm"),
        ("a.csv --unmatched-rows 1,2,3 --unmatched-cols 1", 1, "--unmatched-rows has shape (3,)"),
        ("bad.csv", 1, "line 2, column 1 gives -3.0, but weights must be finite and nonnegative; "),
        ("gap.csv", 1, "as in --empty 0"),
        ("dirty.csv", 1, "'log=True\\x07' is not a number"),
        ("big.npy -m exact", 1, "--seconds none"),
        ("big.npy -m bethe --max-sweeps 1", 1, "raise --max-sweeps or --tol"),
        ("count big.npy", 1, "whole"),
        ("count half.csv", 1, "line 3, column 2 gives 0.5, but count needs whole numbers"),
        ("ids.csv", 1, "say --skip-cols 2 if so, or --skip-cols none if not"),
    ],
)
def test_an_error_is_one_line(cli, line, status, message):
    Path("bad.csv").write_text("1,2\n-3,4\n")
    Path("half.csv").write_text(",a,b\nx,1,2\ny,0.5,4\n")
    Path("ids.csv").write_text("name,id,a,b\nAnn,1001,1,2\nBob,1002,3,4\n")
    Path("gap.csv").write_text("1,2\n,4\n")
    Path("dirty.csv").write_text("1,2\n3,log=True\a\n" + "1,1\n" * 40)
    np.save("big.npy", np.random.default_rng(0).random((45, 45)))
    run = cli(line)
    assert (run.status, run.out, len(run.errors)) == (status, "", 1)
    assert message in run.errors[0]


def test_help_has_examples_and_each_methods_settings(cli):
    assert "examples:" in cli("").out
    assert "perfect matchings" in " ".join(cli("count --help").out.split())
    assert "--max-sweeps" in cli("--method bethe --help").out


def child(*words, **streams):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TERM": "xterm"}
    return subprocess.Popen([sys.executable, *words], env=environment, **streams)


def test_help_loads_no_heavy_library():
    process = child("-X", "importtime", "-m", "matperm", "--help", stdout=-1, stderr=-1, text=True)
    out, imports = process.communicate()
    assert out.startswith("usage: matperm")
    assert "numpy" not in imports


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX terminal")
def test_a_terminal_shows_progress_and_ctrl_c_leaves_no_traceback(tmp_path):
    import pty
    import signal

    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).random((38, 38)))
    screen, terminal = pty.openpty()
    process = child(
        *("-m", "matperm", path, "-m", "exact", "--seconds", "none"),
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = b""
    while b"%" not in shown:
        shown += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    while b"interrupted" not in shown:
        shown += os.read(screen, 4096)
    assert process.wait(timeout=60) == 130
    os.close(screen)
    assert b"Traceback" not in shown


def test_the_interval_is_not_presented_as_the_probabilities(cli):
    lines = dict(line.split(None, 1) for line in cli("marginals a.csv -m bethe").errors)
    assert lines["trust"].startswith("the permanent: ")
    assert lines["marginals"] == "approximate, with no error bound"


def test_estimated_marginals_report_their_error(cli):
    np.save("heavy.npy", np.exp(3 * np.random.default_rng(0).standard_normal((30, 30))))
    command = "marginals heavy.npy -m estimate --rtol 0.2 --marginal-error 0.02"
    errors = np.array(json.loads(cli(f"{command} --json").out)["marginal_error"])
    assert errors.shape == (30, 30)
    assert 0 < errors.max() <= 0.02
    assert "95% intervals is ±0.0" in "".join(cli(command).errors)


def test_redirected_output_keeps_every_script(cli, monkeypatch):
    Path("names.csv").write_text(",a,b\n张,1,2\nZoë,3,4\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli("marginals names.csv").status == 0
    assert "张," in out.buffer.getvalue().decode("utf-8")


@pytest.mark.filterwarnings("error:Glyph")
def test_a_plot_says_why_it_cannot_draw_a_label(cli, monkeypatch):
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", list)
    Path("names.csv").write_text(",a,b\n张,1,2\nZoë,3,4\n", "utf-8")
    status, _, errors = cli("marginals names.csv --plot m.png")
    assert status == 0
    assert "no installed font has '张'" in errors[0]


@pytest.mark.filterwarnings("error:Glyph")
def test_a_plot_finds_a_font_for_a_label(cli, monkeypatch):
    from matplotlib import font_manager

    stix = font_manager.findfont("STIXGeneral")  # This ships with Matplotlib.
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [stix])
    Path("names.csv").write_text(",a,b\nⒶ,1,2\nZoë,3,4\n", "utf-8")
    assert cli("marginals names.csv --plot m.svg").errors == []
    assert "STIXGeneral" in Path("m.svg").read_text("utf-8")
