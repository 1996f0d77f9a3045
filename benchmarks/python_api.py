"""The Python classes against River's scaled logistic regression, at 8 features, by CPU time.

    python benchmarks/python_api.py

Each model predicts and learns every event. Rounds are interleaved, and the minimum time is reported.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from river import linear_model, preprocessing

from afstream import LDA, MLP, QDA, LambdaPerceptron, Logistic

FEATURE_COUNT, EVENT_COUNT, ROUND_COUNT = 8, 100_000, 7
SINGLE_EVENT_COUNT = 10_000

rng = np.random.default_rng(0)
X = rng.normal(size=(EVENT_COUNT, FEATURE_COUNT))
y = X[:, 0] - X[:, 1] + rng.normal(size=EVENT_COUNT) > 0
feature_names = [f"x{j}" for j in range(FEATURE_COUNT)]
labelled_events = [
    (dict(zip(feature_names, row, strict=True)), label)
    for row, label in zip(X[:SINGLE_EVENT_COUNT].tolist(), y.tolist(), strict=False)
]


def create_river_logistic() -> Any:
    return preprocessing.StandardScaler() | linear_model.LogisticRegression()


def run_single_events(model: Any) -> int:
    for x, label in labelled_events:
        model.predict_proba_one(x)
        model.learn_one(x, label)
    return len(labelled_events)


def run_arrays(model: Any) -> int:
    model.partial_fit(X, y).predict_proba(X)
    return EVENT_COUNT


def measure_nanoseconds(create_model: Callable[[], Any], run_workload: Callable[[Any], int]) -> float:
    model, start = create_model(), time.process_time()
    event_count = run_workload(model)
    return (time.process_time() - start) / event_count * 1e9


def main() -> None:
    estimator_classes = [LambdaPerceptron, Logistic, LDA, QDA, MLP]
    cases = [
        (create_river_logistic, run_single_events),
        *(
            (create_model, run_workload)
            for create_model in estimator_classes
            for run_workload in (run_arrays, run_single_events)
        ),
    ]
    rounds = [[measure_nanoseconds(*case) for case in cases] for _ in range(ROUND_COUNT)]
    river_time, *min_times = np.min(rounds, axis=0)
    print(f"{'ns per event':18}{'on arrays':>18}{'one at a time':>18}\n{'River':18}{'':18}{river_time:9.0f}")
    for estimator_class, *times in zip(estimator_classes, min_times[::2], min_times[1::2], strict=True):
        cells = (f"{nanoseconds:9.0f}{river_time / nanoseconds:8.1f}x" for nanoseconds in times)
        print(f"{estimator_class.__name__:18}{''.join(cells)}")


if __name__ == "__main__":
    main()
