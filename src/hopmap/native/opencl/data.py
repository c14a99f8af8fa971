"""The data that benchmarks move, as the host computes it. data.cl is the device's side."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]

WORD_BYTES = 4
SPOILED = 0xA5A5A5A5
"""What a target holds before a test, so that a command that did nothing cannot pass."""

_ODD = 0x9E3779B1
_BLOCK_WORDS = 1 << 15  # stays in the cache


def blocks(count: int, seed: int) -> Iterator[tuple[slice, Words]]:
    """Yield the data piece by piece. It is not linear in the position, or its sum would hide misplaced reads."""
    ramp = np.arange(min(count, _BLOCK_WORDS), dtype=np.uint32) * np.uint32(_ODD)
    for start in range(0, count, _BLOCK_WORDS):
        block = ramp[: count - start] + np.uint32((start * _ODD + offset(seed)) % 2**32)
        block ^= block >> 15
        yield slice(start, start + len(block)), block


def offset(seed: int) -> int:
    """Return what a kernel is given to write the data of a seed."""
    return seed * 0x85EBCA6B % 2**32


def fill(words: Words, seed: int) -> None:
    for where, block in blocks(len(words), seed):
        words[where] = block


def matches(words: Words, seed: int) -> bool:
    return all(np.array_equal(words[where], block) for where, block in blocks(len(words), seed))


def checksum(words: Words) -> int:
    return int(np.add.reduce(words, dtype=np.uint32))


@lru_cache(maxsize=16)
def expected_checksum(count: int, seed: int) -> int:
    return sum(checksum(block) for _, block in blocks(count, seed)) % 2**32
