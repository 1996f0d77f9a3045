"""Rejects decompression bombs and deeply nested input."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from operators.errors import UserError

MAX_EXPANSION_RATIO = 200
MAX_NESTING_DEPTH = 32

_MIN_CHECKED_SIZE = 100_000_000
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


def check_expansion(expanded_size: int, stored_size: int) -> None:
    if expanded_size > max(_MIN_CHECKED_SIZE, MAX_EXPANSION_RATIO * stored_size):
        raise UserError(
            f"expands to over {_MIN_CHECKED_SIZE // 10**6} MB and over {MAX_EXPANSION_RATIO} times its "
            "stored size, which is the limit. If that is expected, convert it to uncompressed CSV."
        )


def limit_expansion(blocks: Iterable[str], stored_size: int) -> Iterator[str]:
    expanded_size = 0
    for block in blocks:
        expanded_size += len(block)
        check_expansion(expanded_size, stored_size)
        yield block


def check_nesting_depth(depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise UserError(f"nests objects or lists deeper than the limit of {MAX_NESTING_DEPTH} levels.")


def limit_json_depth(blocks: Iterable[str]) -> Iterator[str]:
    """DuckDB infers a JSON schema recursively, and overflows the stack on deep nesting.

    Each block must end at a line end, so that no string spans two blocks.
    """
    depth = 0
    for block in blocks:
        tokens = re.sub(rb"\\.", b"", block.encode()).translate(None, _NON_STRUCTURAL_BYTES)
        # Removing adjacent quotes first is an optimisation: it removes every string that has no bracket.
        brackets = np.frombuffer(b"".join(tokens.replace(b'""', b"").split(b'"')[::2]), np.uint8)
        deltas = np.where(np.isin(brackets, list(b"[{")), 1, -1)
        check_nesting_depth(depth + int(deltas.cumsum().max(initial=0)))
        depth = max(0, depth + int(deltas.sum()))
        yield block
