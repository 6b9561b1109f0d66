import math
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest


def test_best_prints_names_and_probabilities(cli):
    assert cli("best named.csv -k 5").out.splitlines() == [
        "assignments    all 2, on 2 x 2",
        "probabilities  exact",
        "",
        "1. probability 0.6, log weight 1.791759469",
        "   [/red]  $x^$",
        "   Zoë     =A1",
        "",
        "2. probability 0.4, log weight 1.386294361",
        "   [/red]  =A1",
        "   Zoë     $x^$",
    ]
    assert "1. probability 0.6," in cli("best a.csv").out
    assert "   2  (unmatched)" in cli("best a.csv --unmatched-rows 0,9 --unmatched-cols 1").out
    assert "rows 1, 2 share only column 1" in cli("best zero.csv").errors[0]
    assert cli("best a.csv -k 0").status == 2


def test_an_estimated_probability_comes_with_its_interval(cli):
    np.save("flat.npy", 1 + 1e-9 * np.random.default_rng(0).random((45, 45)))
    found = cli("best flat.npy -k 2 --method estimate --rtol 0.1 --seed 0 --json").json()
    assert (found["kind"], np.shape(found["columns"])) == ("estimate", (2, 45))
    low, high = np.array(found["log_probability_interval"])[:, 0]
    assert low < found["log_probabilities"][0] < high
    assert abs(found["log_probabilities"][0] + math.lgamma(46)) < high - low < 0.3
    text = cli("best flat.npy --method estimate --rtol 0.1 --seed 0").out
    assert re.search(r"95% intervals.*\n\n1\. probability \S+ \(\S+e-57 to \S+e-57\)", text)


def test_approximate_probabilities_add_up_to_at_most_one(cli):
    run = cli("best a.csv -k 2 --method bethe --json")
    assert np.exp(run.json()["log_probabilities"]) == pytest.approx([0.6, 0.4])
    assert "no error bound" in cli("best a.csv --method bethe").out


def test_assignments_go_to_a_workbook(cli):
    assert "Zoë" not in cli("best named.csv -k 2 -o best.xlsx").out
    assert list(openpyxl.load_workbook("best.xlsx").active.values) == [
        ("(log weight)", "(probability)", "[/red]", "Zoë"),
        (pytest.approx(math.log(6)), pytest.approx(0.6), "$x^$", "=A1"),
        (pytest.approx(math.log(4)), pytest.approx(0.4), "=A1", "$x^$"),
    ]
    assert cli("best a.csv -o best.csv").status == cli("sample a.csv -o draws.xlsx").status == 0
    assert Path("best.csv").read_text().splitlines()[1].endswith(",2,1")


def test_an_edge_list_is_read_as_a_graph(cli):
    Path("path.txt").write_text("a b\nb c\n")
    Path("triangle.txt").write_text("x a\na b\nb c\nc a\n")
    graph = "--bipartite --nodes shared"
    assert cli(f"count path.txt {graph}").out == "0\n"
    assert cli(f"count path.txt {graph} --unmatched-rows 1 --unmatched-cols 1").out == "3\n"
    assert re.search(
        "odd cycle, through a, (b, c|c, b);", cli(f"count triangle.txt {graph}").errors[0]
    )


def test_a_large_plot_names_every_line(cli, monkeypatch):
    from matplotlib.figure import Figure

    def measure(figure, *arguments, **options):
        figure.set_dpi(30)
        figure.draw_without_rendering()
        for axis, names in ((figure.axes[0].xaxis, cols), (figure.axes[0].yaxis, rows)):
            labels = [tick.label1 for tick in axis.get_major_ticks()]
            assert [label.get_text() for label in labels] == names
            pitch = abs(np.diff(figure.axes[0].transData.transform([(0, 0), (1, 1)]), axis=0))
            assert pitch.min() / figure.dpi * 72 > labels[0].get_fontsize()

    rows, cols = [f"student {k}" for k in range(50)], [f"project {k}" for k in range(90)]
    pd.DataFrame(np.random.default_rng(0).random((50, 90)), rows, cols).to_csv("wide.csv")
    monkeypatch.setattr(Figure, "savefig", measure)
    run = cli("marginals wide.csv --method bethe --plot wide.png")
    assert (run.status, run.errors) == (0, [])
