"""Run every experiment, and write the page and its pictures."""

import argparse
import sys
import zlib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from reproduce import conjectures, diagram, geometry, ring, tables, worst
from reproduce.page import NotReproduced, fill, picture_name

HERE = Path(__file__).parent
# Each takes a generator and returns fields of the template.
EXPERIMENTS = {
    "The factor graph": diagram.pictures,
    "Table I": tables.table_one,
    "Table II": tables.table_two,
    "Figure 3": tables.figure_three,
    "Figure 4": tables.figure_four,
    "The block matrix": geometry.block_matrix,
    "Propositions 1 to 3": ring.propositions,
    "Oscillation": ring.oscillation,
    "Proposition 4": geometry.negative_curvature,
    "Fractional vertices": geometry.fractional_vertex,
    "Lemma 1": geometry.lemma,
    "Escape from a vertex": geometry.escape,
    "The worst η": worst.worst_eta,
    "False minima": conjectures.false_minima,
    "The order of the three values": conjectures.order,
}


def run(experiments, seed):
    """Return all the fields, and the failures."""
    fields, failures = {"seed": str(seed)}, []
    columns = SpinnerColumn(), "{task.description}", MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", total=len(experiments))
        for name, experiment in experiments.items():
            progress.update(task, description=name)
            # A stream for each name, so that changing one experiment leaves the others' numbers.
            rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
            try:
                fields |= experiment(rng)
                progress.console.print(f"{name}: as the page says", highlight=False)
            except NotReproduced as failure:
                failures.append(name)
                progress.console.print(f"{name}: {failure}", style="red", markup=False)
            progress.advance(task)
    return fields, failures


def write(template, fields, folder):
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, value in fields.items():
        if isinstance(value, Figure):
            value.savefig(folder / "images" / picture_name(name), metadata={"Software": None})
    (folder / "paper.md").write_text(fill(template, fields), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m reproduce", description=__doc__)
    parser.add_argument("--out", type=Path, default=HERE.parent / "docs", help="default: docs")
    parser.add_argument("--seed", type=int, default=2020, help="default: %(default)s")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed must not be negative")
    fields, failures = run(EXPERIMENTS, options.seed)
    if failures:
        sys.exit(f"Nothing was written, since the page would be wrong on: {', '.join(failures)}")
    write((HERE / "template.md").read_text(encoding="utf-8"), fields, options.out)
    print(f"Wrote {options.out / 'paper.md'}")


if __name__ == "__main__":
    main()
