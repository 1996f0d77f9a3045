"""Format 2 is decoded strictly."""

import json

import pytest

from operators.errors import UserError
from operators.state.model_store import ModelStore
from operators.state.schema import ModelStoreSnapshot
from pipeline.checkpoint import codec
from pipeline.checkpoint.codec import CorruptStateError
from pipeline.checkpoint.format import CommitMetadata
from pipeline.checkpoint.reader import pop_section, read_manifest
from tests.support.fuzz_checkpoint import make_checkpoint, restore_state, write_records
from tests.support.processor import create_harness, encode_state, make_stream

METADATA = {"sequence": 3, "state_from": 0, "labels_read": 9, "counts": {}, "by_id": False, "models": []}


def test_an_unknown_setting_is_refused_rather_than_dropped():
    snapshot, commits = make_checkpoint()
    settings = snapshot["operators"]["config"]["model_config"]
    settings["wait-for-labels"] = settings.pop("label-wait")
    with pytest.raises(CorruptStateError, match="unknown field `wait-for-labels`"):
        restore_state(write_records(snapshot, commits))


def test_a_block_of_another_size_is_refused_by_name():
    snapshot, commits = make_checkpoint()
    blocks = snapshot["models"]["classifiers"][0]["states"][3]
    name = next(iter(blocks))
    blocks[name] = blocks[name][:, :-1]
    with pytest.raises(CorruptStateError, match=f"block {name} has shape"):
        restore_state(write_records(snapshot, commits))


def test_an_index_out_of_range_is_refused_by_name():
    snapshot, commits = make_checkpoint()
    snapshot["pending_events"]["routes"]["key"][2] = 77
    with pytest.raises(CorruptStateError, match=r"routes.key\[2\]=77 is outside \[0, 4\)"):
        restore_state(write_records(snapshot, commits))


def test_the_models_load_without_the_other_sections():
    snapshot, _ = make_checkpoint()
    records = write_records(snapshot, [])
    manifest = read_manifest(records)
    model_records = {b"%d" % key: records[b"%d" % key] for key in manifest.sections["models"].keys}
    store = ModelStore.from_snapshot(codec.decode(pop_section(model_records, manifest, "models"), ModelStoreSnapshot))
    assert encode_state(store.create_snapshot()) == encode_state(snapshot["models"])


@pytest.mark.parametrize("sides", [[], [0], [1]], ids=["nothing", "only features", "only labels"])
def test_a_snapshot_of_a_nearly_empty_processor_loads(sides):
    harness = create_harness().process_history(
        *(records if side in sides else [] for side, records in enumerate(make_stream(20)))
    )
    harness.change_settings(model=("lambda-perceptron", "logistic"))
    assert harness.restore_checkpoint().counts == harness.counts


@pytest.mark.parametrize("metadata", [None, "", "reset by an operator", '{"owner": "another tool"}'])
def test_foreign_offset_metadata_is_absent(metadata):
    assert CommitMetadata.from_json(metadata) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "later release"),
        ({"version": 2, "extra": 1}, "unknown field `extra`"),
        ({"sequence": None}, "damaged"),
    ],
)
def test_own_offset_metadata_never_reads_as_absent(change, message):
    assert CommitMetadata.from_json(json.dumps(METADATA)).sequence == 3
    with pytest.raises(UserError, match=message):
        CommitMetadata.from_json(json.dumps(METADATA | change))
