import gzip
import json
import lzma
import os
import threading
from compression import zstd

import duckdb
import pytest

from operators.errors import UserError
from producers.table import input_limits
from producers.table.input_limits import MAX_NESTING_DEPTH, limit_json_depth
from producers.table.source import create_table_source
from tests.support.sources import write_file

REPETITIVE_CSV = b"a,b,y\n" + b"1,2,0\n3,4,1\n" * 100_000
SPARSE_ARFF = "@relation r\n" + "@attribute a real\n" * 2000 + "@data\n" + "{}\n" * 10_000
EXPANSION_ERROR = "200 times its stored size"


@pytest.fixture
def low_size_threshold(monkeypatch):
    monkeypatch.setattr(input_limits, "_MIN_CHECKED_SIZE", 10**6)


def nest_value(depth, opening='{"a":', closing="}"):
    return '{"x":' + opening * (depth - 1) + "1" + closing * (depth - 1) + ',"y":1}\n'


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstd.compress])
def test_a_decompression_bomb_is_rejected(tmp_path, low_size_threshold, compress):
    with pytest.raises(UserError, match=EXPANSION_ERROR):
        create_table_source([write_file(tmp_path, compress(REPETITIVE_CSV))])


def test_the_same_content_is_accepted_uncompressed(tmp_path, low_size_threshold):
    assert create_table_source([write_file(tmp_path, REPETITIVE_CSV)]).event_count == 200_000


def test_a_pipe_has_the_same_limit_as_a_file(tmp_path, low_size_threshold):
    def read_pipe(name, content):
        os.mkfifo(path := tmp_path / name)
        threading.Thread(target=path.write_bytes, args=[content]).start()
        return create_table_source([path])

    assert read_pipe("plain", REPETITIVE_CSV).event_count == 200_000
    with pytest.raises(UserError, match=EXPANSION_ERROR):
        read_pipe("compressed", gzip.compress(REPETITIVE_CSV))


def test_a_sparse_arff_bomb_is_rejected(tmp_path, low_size_threshold):
    with pytest.raises(UserError, match=EXPANSION_ERROR):
        create_table_source([write_file(tmp_path, SPARSE_ARFF)])


def test_a_run_length_encoded_parquet_bomb_is_rejected(tmp_path, low_size_threshold):
    duckdb.sql(f"COPY (SELECT 1 AS a, 0 AS y FROM range(1000000)) TO '{tmp_path}/table.parquet'")
    with pytest.raises(UserError, match=EXPANSION_ERROR):
        create_table_source([tmp_path / "table.parquet"])


@pytest.mark.parametrize("depth", [MAX_NESTING_DEPTH + 1, 100_000])
@pytest.mark.parametrize("brackets", [('{"a":', "}"), ("[", "]")])
def test_deep_json_is_rejected(tmp_path, depth, brackets):
    with pytest.raises(UserError, match=r"^\S+: nests .* limit of 32 levels\.$"):
        create_table_source([write_file(tmp_path, nest_value(depth, *brackets))])


def test_json_at_the_depth_limit_is_accepted(tmp_path):
    source = create_table_source([write_file(tmp_path, nest_value(MAX_NESTING_DEPTH))])
    assert source.feature_names == ["x" + ".a" * (MAX_NESTING_DEPTH - 1)]


def test_json_depth_ignores_strings_and_accumulates_across_blocks():
    blocks = [json.dumps({"a": '\\"' + "[{" * 50, "": "\\", "b": "[" * 50}) + "\n"]
    assert list(limit_json_depth(blocks)) == blocks
    with pytest.raises(UserError, match="nests"):
        list(limit_json_depth(['["]",\n'] * (MAX_NESTING_DEPTH + 1)))


def test_deep_parquet_is_rejected(tmp_path):
    value = "{a: " * MAX_NESTING_DEPTH + "1" + "}" * MAX_NESTING_DEPTH
    duckdb.sql(f"COPY (SELECT {value} AS x, 0 AS y) TO '{tmp_path}/table.parquet'")
    with pytest.raises(UserError, match="nests"):
        create_table_source([tmp_path / "table.parquet"])
