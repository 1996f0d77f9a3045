"""Find classifiers by name: the module or package `a_b` that defines `CLASSIFIER` is the model `a-b`."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

from operators.classifiers.contract import Classifier
from operators.errors import UserError

_DEFINITION_PATTERN = re.compile(r"^(from .* import .*)?\bCLASSIFIER\b", re.MULTILINE)


@cache
def list_names() -> tuple[str, ...]:
    """Scan the source files, so that listing the models imports none of them."""
    directory = Path(__file__).parent
    paths = {path.stem: path for path in directory.glob("*.py")}
    paths |= {path.parent.name: path for path in directory.glob("*/__init__.py")}
    modules = (name for name, path in paths.items() if _DEFINITION_PATTERN.search(path.read_text("utf-8")))
    return tuple(sorted(name.replace("_", "-") for name in modules))


def find_classifier(name: str) -> Classifier:
    if name in list_names():
        return import_module(f"{__package__}.{name.replace('-', '_')}").CLASSIFIER
    comparison_methods = import_module("operators.comparison.catalogue").COMPARISON_METHODS
    if name not in comparison_methods:
        raise UserError(
            f"There is no model {name!r}. The models are: {', '.join(list_names())}. "
            f"For comparison there are also: {', '.join(comparison_methods)}."
        )
    return comparison_methods[name]
