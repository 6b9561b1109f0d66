"""The benchmarks reach into private modules, and nothing else runs them when those move."""

import importlib
import pkgutil

import pytest

from benchmarks import __main__ as page
from benchmarks import suites


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(suites.__path__)])
def test_each_suite_imports_and_has_its_section_in_the_manual(name):
    suite = importlib.import_module(f"{suites.__name__}.{name}")
    assert f"\n## {page.title(suite)}\n" in page.PAGE.read_text("utf-8")
