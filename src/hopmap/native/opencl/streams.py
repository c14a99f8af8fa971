"""Kernels that read or write a whole buffer, in the layout and vector width that a short trial finds best."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from hopmap.native.opencl import data
from hopmap.native.opencl.memory import Memory
from hopmap.native.opencl.runtime import Runtime

UNIT_BYTES = 64  # the widest vector

# Layout, words in a vector, and the suffix of the kernel's name. On a CPU, interleaved is the kernel of
# AMD's BufferBandwidth sample, so that its cost is the one that users of that sample see.
_CPU_SHAPES = (
    ("interleaved", 4, ""),
    ("chunked", 4, ""),
    ("chunked", 16, ""),
    ("chunked", 16, "_streams"),
    ("chunked", 16, "_bypass"),
)
_GPU_SHAPES = (
    ("interleaved", 2, ""),
    ("interleaved", 4, ""),
    ("interleaved", 4, "_bypass"),
    ("chunked", 4, ""),
    ("chunked", 16, ""),
)
_SUFFIXES = {"": "", "_streams": ", 4 streams", "_bypass": ", non-temporal"}
_SAMPLE_ITEMS = 4096
_FINALS = 3
_FINALIST_WITHIN = 2  # of the fastest first pass


class Variant(NamedTuple):
    kernel: Any
    layout: str
    width: int
    items: int
    group: int
    label: str


class Choice(NamedTuple):
    variant: Variant
    other_layout_seconds: float


def variants(runtime: Runtime, way: str, size_bytes: int, work_items: int | None) -> list[Variant]:
    """Return the kernels worth a trial. `way` is read or write."""
    kernels, units, found = runtime.kernels("data.cl", "streams.cl"), runtime.device.max_compute_units, []
    for layout, width, suffix in _CPU_SHAPES if runtime.is_cpu else _GPU_SHAPES:
        if (kernel := kernels.get(f"{way}_{layout}_{width}{suffix}")) is None:
            continue
        if not runtime.is_cpu:
            items, group = units * 1024, 256
        elif layout == "chunked":
            items, group = units * 16, 1  # several for each core, which evens out one that is held up
        else:
            items, group = max(_SAMPLE_ITEMS, units * 64), 64
        group = runtime.group_size(kernel, group)
        vectors = size_bytes // (width * data.WORD_BYTES)
        items = min(work_items or items, -(-vectors // group) * group)
        label = f"uint{width}{_SUFFIXES[suffix]}, {items:,} work-items"
        found.append(Variant(kernel, layout, width, items, math.gcd(items, group), label))
    return found


def choose(candidates: list[Variant], run: Callable[[Variant], float], layout: str | None) -> Choice:
    """Return the fastest variant, within `layout` if one is given. Slow ones run only once."""
    best = {variant: run(variant) for variant in candidates}
    allowed = [variant for variant in candidates if layout in (None, variant.layout)]
    limit = _FINALIST_WITHIN * min(best[variant] for variant in allowed)
    finalists = [variant for variant in candidates if best[variant] <= limit]
    for variant in finalists * _FINALS:
        best[variant] = min(best[variant], run(variant))
    winner = min(allowed, key=best.__getitem__)
    return Choice(winner, min(best[variant] for variant in candidates if variant.layout != winner.layout))


class Reader:
    """Sums a buffer on the device."""

    def __init__(self, stack: ExitStack, source: Memory, work_items: int | None) -> None:
        self._source = source
        self.variants = variants(source.runtime, "read", source.size_bytes, work_items)
        self._sums = Memory(stack, source.runtime, max(v.items for v in self.variants) * data.WORD_BYTES)
        # PoCL compiles at the first launch, and counts that as the kernel's time.
        for variant in self.variants:
            self._launch(variant, 0)

    def _launch(self, variant: Variant, words: int) -> float:
        arguments = self._source.handle, np.uint64(words // variant.width), self._sums.handle
        return self._source.runtime.launch(variant.kernel, variant.items, variant.group, *arguments)

    def run(self, variant: Variant) -> float:
        return self._launch(variant, self._source.words)

    def measure(self, variant: Variant) -> tuple[float, int]:
        """Return the time of one pass, and the checksum that it found."""
        self._sums.spoil()
        seconds = self.run(variant)
        with self._sums.reading() as sums:
            return seconds, data.checksum(sums[: variant.items])


class Writer:
    """Fills a buffer on the device with the data of a seed."""

    def __init__(self, target: Memory, work_items: int | None) -> None:
        self._target = target
        target.spoil()  # or the first kernel of a trial would pay for the page faults
        self.variants = variants(target.runtime, "write", target.size_bytes, work_items)
        for variant in self.variants:
            self._launch(variant, 0, 0)

    def _launch(self, variant: Variant, words: int, seed: int) -> float:
        arguments = self._target.handle, np.uint64(words // variant.width), np.uint32(data.offset(seed))
        return self._target.runtime.launch(variant.kernel, variant.items, variant.group, *arguments)

    def run(self, variant: Variant, seed: int = 0) -> float:
        return self._launch(variant, self._target.words, seed)
