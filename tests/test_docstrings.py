"""Runs the doctests of every module that has any."""

import doctest
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for package in ("afstream", "operators", "producers", "pipeline")
    for path in sorted(ROOT.glob(f"{package}/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module_name", MODULES)
def test_doctests_pass(module_name):
    failed_count, attempted_count = doctest.testmod(importlib.import_module(module_name))
    assert attempted_count
    assert not failed_count
