"""A format 1 state partition and model files with every classifier open whole, with no broker."""

import lzma
from pathlib import Path

import msgpack
import pytest

from operators.estimators import load
from operators.inference.model_file import write_model_file
from operators.inference.model_file_contents import ModelFile
from operators.model import Model
from operators.processor.model_export import export_models
from pipeline.checkpoint.task_state import restore_checkpoint
from tests.support.processor import ProcessorTestHarness, make_feature
from tests.support.transfer import make_keyed_events

SAMPLE = msgpack.unpackb(
    lzma.decompress((Path(__file__).with_name("format_1") / "all-classifiers.msgpack.xz").read_bytes())
)
FEATURES, LABELS = make_keyed_events(400, [b"a", b"a", b"a", b"b"])
LABELLED_COUNT = 370
PROBE = {"amount": 0.3, "country": "GB", "hour": -0.4}


@pytest.fixture
def harness():
    return ProcessorTestHarness(restore_checkpoint(dict(SAMPLE["state"])).processor)


def test_the_state_predicts_as_it_did(harness):
    assert harness.counts == SAMPLE["counts"]
    harness.process_history([make_feature(f"probe-{key}", 2000 * len(FEATURES), PROBE, key.encode()) for key in "ab"])
    assert [prediction["proba"] for prediction in harness.predictions] == [
        pytest.approx(proba, abs=1e-3) for proba in SAMPLE["answers"]
    ]


def test_the_state_still_has_its_pending_and_finished_ids(harness):
    counts = harness.process_history(FEATURES[:5], LABELS[LABELLED_COUNT:]).counts
    assert (counts["learnt"], counts["duplicate_features"]) == (len(LABELS), 5)


def test_each_model_file_predicts_as_the_state_that_it_came_from(harness, tmp_path):
    for spec, data in SAMPLE["files"].items():
        (tmp_path / "old").write_bytes(data)
        write_model_file(tmp_path / "new", ModelFile(*export_models(harness.processor, Model.parse(spec))))
        old, new = (load(tmp_path / name, "a").predict_proba_one(PROBE) for name in ("old", "new"))
        assert old == pytest.approx(new, abs=1e-3)
        assert abs(old["bad"] - 0.5) > 1e-3
