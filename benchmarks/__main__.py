"""Run the suites, all of them by default, and rewrite their sections of docs/benchmarks.md.

The page gets the measurements. Each row's target, and whether it is met, is only printed.
"""

import argparse
import importlib
import inspect
import pkgutil
import platform
import re
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from llvmlite.binding import get_host_cpu_name

from benchmarks import suites
from benchmarks.timing import Heading
from matperm._kernels.machine import usable_cores

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
INTRODUCTION = """# Benchmarks

`make benchmarks` rebuilds this page, and `python -m benchmarks SUITE` one section of it. Both sides
of a ratio are timed in one run, as the best of repeated whole calls, after compiling. A speed-up is
written with ×, so one below 1× is a loss. The matrix families are defined in
`benchmarks/families.py`. Rows that read public data run when `MATPERM_TEST_DATA` names its folder.
The two cores are a share of a larger machine, on which a time can double from one run to the next.
"""


def title(suite: ModuleType) -> str:
    return inspect.cleandoc(suite.__doc__ or "").splitlines()[0].rstrip(".")


def measure(suite: ModuleType) -> str:
    method = inspect.cleandoc(suite.__doc__ or "").partition("\n")[2].strip()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("NumPy", "SciPy", "Numba"))
    machine = (
        f"Measured on {usable_cores()} `{get_host_cpu_name()}` cores, with Python "
        f"{platform.python_version()}, {libraries}."
    )
    lines, heading = [], Heading(("work", "measured"))
    for row in suite.rows():
        if isinstance(row, Heading):
            heading = row
            continue
        if heading:
            names = heading.columns
            lines += ["", f"| {' | '.join(names)} |", "|---" * len(names) + "|"]
            heading = None
        lines.append(f"| {row.work} | {row.measured} |")
        verdict = "" if row.met is None else ", met" if row.met else ", MISSED"
        print(lines[-1] + (f" target {row.target}{verdict}" if row.target else ""), flush=True)
    return "\n".join([method, "", machine, *lines]) if lines else ""


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(names))
    parser.add_argument("--dry-run", action="store_true", help="print, and leave the page alone")
    options = parser.parse_args()
    modules = {name: importlib.import_module(f"{suites.__name__}.{name}") for name in names}
    if unknown := set(options.suites) - set(names):
        parser.error(f"no suite named {', '.join(unknown)}; there are {', '.join(names)}")
    for name in options.suites or names:
        body = measure(modules[name])
        if options.dry_run or not body:  # A suite with no rows lacks its hardware here.
            continue
        parts = re.split(
            r"^## (.*)\n", PAGE.read_text("utf-8") if PAGE.exists() else "", flags=re.M
        )
        sections = dict(zip(parts[1::2], parts[2::2], strict=True)) | {title(modules[name]): body}
        titles = [title(suite) for suite in sorted(modules.values(), key=lambda s: s.ORDER)]
        page = [f"## {key}\n\n{sections[key].strip()}\n" for key in titles if key in sections]
        PAGE.write_text("\n".join([INTRODUCTION, *page]), "utf-8")


if __name__ == "__main__":
    main()
