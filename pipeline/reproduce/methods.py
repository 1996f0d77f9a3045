"""The rows of the tables: each method with the settings that section 4.2 searches."""

from collections.abc import Iterable

CandidateSpecs = dict[str, str]
"""Model specs, by the description of their setting."""

ADAPTIVE = "λ-Perc"
CONSTANT = "Const. λ perc"
IDEAL = "Ideal QDA"
ADAPTIVE_SPEC = "lambda-perceptron"


def format_constant_spec(forgetting: float, eta: float = 0.1) -> str:
    return f"{ADAPTIVE_SPEC}:rule=fixed,lambda={forgetting},eta={eta}"


def _create_grid(name: str, option: str, values: Iterable[float]) -> CandidateSpecs:
    return {f"{option} {value}": f"{name}:{option}={value}" for value in values}


_TENTHS = [tenths / 10 for tenths in range(1, 10)]
_WINDOWS = (25, 50, 75, 100)
_BUDGETS = (25, 100, 500, 1000)

PAPER_METHODS: dict[str, CandidateSpecs] = {
    "Window": {"": "window"},
    "Perc": {"": "perceptron"},
    "Ad Perc": _create_grid("adaptive-perceptron", "window", _WINDOWS),
    "PA": {"": "pa"},
    "PA I": {"": "pa1"},
    "PA II": {"": "pa2"},
    "SPA": _create_grid("spa", "shift", _TENTHS) | _create_grid("perceptron", "shrink", _TENTHS),
    "RBP": _create_grid("rbp", "budget", _BUDGETS),
    "LBP": _create_grid("lbp", "budget", _BUDGETS),
    "RBSOP": _create_grid("rbsop", "budget", _BUDGETS),
    "LBSOP": _create_grid("lbsop", "budget", _BUDGETS),
    "Forgetron": _create_grid("forgetron", "budget", _BUDGETS),
    "OLDC": {f"window {window}": f"oldc:memory=0,window={window}" for window in _WINDOWS},
    "Ad Winnow": _create_grid("adaptive-winnow", "window", _WINDOWS),
    "SMD": {"": "smd"},
    CONSTANT: {f"λ {value}": format_constant_spec(value) for value in (0.0, *_TENTHS)},
    ADAPTIVE: {"": ADAPTIVE_SPEC},
    "λ-Perc, scaled": {"": f"{ADAPTIVE_SPEC}:scale=true"},
    "Majority": {"": "majority"},
    "Last label": {"": "last-label"},
}

# The slides give no settings, so the AF classifiers run with their defaults.
SLIDE_METHODS: dict[str, CandidateSpecs] = {
    "AF-QDA": {"": "qda:scale=true"},
    "AF-LDA": {"": "lda:scale=true"},
    "AF-logistic": {"": "logistic:scale=true"},
    "AF-MLP": {"": "mlp:scale=true"},
    **{name: PAPER_METHODS[name] for name in (ADAPTIVE, "PA", "PA II", "OLDC", "Perc")},
}
