from itertools import islice

import numpy as np
import pytest
from click.testing import CliRunner

from operators.errors import UserError
from pipeline.cli.synthetic import SYNTHETIC_SOURCES
from producers.synthetic.concepts import Gauss, LabelFlip, MovingHyperplane, Sine1, Stagger, Xor
from producers.synthetic.gaussian import CovarianceChange, Gaussian, GaussianMixture, PriorShift
from producers.synthetic.history import History
from producers.synthetic.source import create_synthetic_source


def collect_columns(source):
    batches = list(source.read_batches())
    return {
        name: np.concatenate([getattr(batch, name) for batch in batches]) for name in ("ids", "ts", "keys", "x", "y")
    }


def open_source(command, *arguments):
    return command.main(list(arguments), standalone_mode=False)


def estimate_moments(history, step, label, count=40_000):
    x, y = history.draw_test_points(np.array([step]), count)
    return x[y == label].mean(axis=0), np.cov(x[y == label].T)


@pytest.mark.parametrize("command", SYNTHETIC_SOURCES, ids=lambda command: command.name)
def test_a_stream_is_seeded_ordered_and_a_prefix_of_a_longer_one(command):
    source = open_source(command, "--events", "5000", "--keys", "3")
    events, reread = collect_columns(source), collect_columns(source)
    longer = collect_columns(open_source(command, "--events", "90000", "--keys", "3"))
    other = collect_columns(open_source(command, "--events", "5000", "--keys", "3", "--seed", "1"))

    assert source.event_count == len(events["x"]) == len(set(events["ids"])) == 5000
    assert (np.diff(longer["ts"]) == 1000).all()
    assert len(set(events["keys"])) == 3
    assert set(events["y"]) == {0, 1}
    for name, column in events.items():
        assert np.array_equal(column, reread[name])
        assert np.array_equal(column, longer[name][:5000])
    assert not set(events["ids"]) & set(other["ids"])
    assert not np.array_equal(events["x"], other["x"])


def test_default_lengths_match_the_paper():
    assert [History(stream, 0).length for stream in (Stagger(), MovingHyperplane(), LabelFlip())] == [1200, 7200, 30]


def test_history_equals_the_source_events():
    history, sent = (History(Gaussian(), 4, 1300), collect_columns(create_synthetic_source(Gaussian(), 1300, seed=4)))
    assert np.array_equal(history.x, sent["x"])
    assert np.array_equal(history.y, sent["y"])
    assert history.change_points == [250, 750, 1250]


def test_keys_have_independent_populations():
    events = collect_columns(create_synthetic_source(Gaussian(drift="static", dimensions=5), 20_000, keys=2))
    first, second = (events["x"][key::2][events["y"][key::2] == 0].mean(axis=0) for key in (0, 1))
    assert np.abs(first - second).max() > 1


@pytest.mark.parametrize("stream", [Gaussian(drift="jumps"), GaussianMixture(drift="jumps"), LabelFlip(), Gauss()])
def test_means_move_at_a_change_point_and_not_before(stream):
    history = History(stream, 1)
    jump = history.change_points[0]
    start, before, after = (estimate_moments(history, step, 0)[0] for step in (0, jump - 1, jump))
    assert before == pytest.approx(start, abs=0.08)
    assert np.abs(after - before).max() > 0.3


def test_gradual_drift_is_a_damped_walk_between_two_covariances():
    history = History(Gaussian(drift="gradual", sigma=0.2), 0)
    means = np.concatenate([segment.draw_points.means[0] for segment in history.segments])
    assert (means[1:] - 0.99 * means[:-1]).std() == pytest.approx(0.2, rel=0.02)

    mixture = history.segments[0].draw_points
    start, end = mixture.factors[0, 1], mixture.next_factors[0, 1]
    mean, covariance = estimate_moments(history, 2500, 1)
    assert mean == pytest.approx(means[2500, 1], abs=0.05)
    assert covariance == pytest.approx(0.75 * start.T @ start + 0.25 * end.T @ end, abs=0.08)
    assert history.change_points == []


def test_a_covariance_change_preserves_the_means():
    history = History(CovarianceChange(dimensions=3), 0)
    (mean, covariance), (next_mean, next_covariance) = (
        estimate_moments(history, 249, 0),
        estimate_moments(history, 250, 0),
    )
    assert next_mean == pytest.approx(mean, abs=0.08)
    assert np.abs(next_covariance - covariance).max() > 0.5


def test_class_priors():
    shifting = History(PriorShift(), 0, 4000).y.reshape(4, 1000).mean(axis=1)
    assert shifting == pytest.approx([0.5, 0, 0.5, 1], abs=0.05)
    rare = History(Gaussian(classes=3, positive_share=0.02), 0).y
    assert np.bincount(rare) / len(rare) == pytest.approx([0.49, 0.02, 0.49], abs=0.015)


def test_stagger_follows_its_three_rules():
    x, y = History(Stagger(), 0).draw_test_points(np.array([399, 400, 800]), 5000)
    assert y.mean(axis=1) == pytest.approx([1 / 9, 5 / 9, 2 / 3], abs=0.02)
    assert np.array_equal(y[2], x[2, :, 0] > 1)


def test_the_hyperplane_rotates_one_degree_per_step():
    x, y = History(MovingHyperplane(), 0).draw_test_points(np.array([45, 135, 225]), 200)
    assert np.array_equal(y, [np.ones(200), x[1, :, 1] > x[1, :, 0], np.zeros(200)])


def test_sine1_swaps_regions_and_adds_noise():
    clean = History(Sine1(alternate=True), 0, 2000)
    above = clean.x[:, 1] >= np.sin(clean.x[:, 0])
    assert np.array_equal(clean.y, above ^ (np.arange(2000) >= 1000))
    assert np.array_equal(clean.y, np.arange(2000) % 2)
    assert History(Sine1(noise_variance=0.3), 0).x.var(axis=0) == pytest.approx(0.3 + 1 / 12, abs=0.02)


def test_xor_is_opposite_quadrants_until_it_jumps():
    x, y = History(Xor(drift="jumps"), 0).draw_test_points(np.array([1999, 2000]), 2000)
    agreement = (y == (x[..., 0] * x[..., 1] < 0)).mean(axis=1)
    assert agreement[0] == 1
    assert agreement[1] < 0.55


def test_a_long_stream_has_bounded_batches():
    source = create_synthetic_source(Gaussian(dimensions=8), 10**8, keys=100)
    assert all(batch.x.nbytes < 8e6 for batch in islice(source.read_batches(), 3))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--events", "10000000000"], "future"),
        (["--keys", "1000000", "--dimensions", "100"], "Lower --keys"),
        (["--sigma", "nan"], "--sigma"),
        (["--interval", "soon"], "not a duration"),
    ],
)
def test_invalid_options_are_rejected(arguments, cause):
    error = CliRunner().invoke(SYNTHETIC_SOURCES[0], arguments).exception
    assert isinstance(error, UserError)
    assert cause in str(error)
