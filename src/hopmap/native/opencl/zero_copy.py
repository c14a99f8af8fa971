"""Tells a map or unmap that copies from one that does not, by whether its time grows with the size."""

import math
from contextlib import ExitStack

from hopmap.native.opencl.memory import Memory
from hopmap.native.opencl.streams import UNIT_BYTES, Writer
from hopmap.native.opencl.timing import timed

# The sizes are the probe's own: at a small --size, a copy would hide in the time of the call.
_LARGE_BYTES = 64 << 20
_SIZE_RATIO = 64
_LEAST_ROUNDS, _MOST_ROUNDS = 6, 24
_FASTEST_COPY_BYTES_PER_S = 2e12  # within an APU's HBM
_PLAIN_COPY_BYTES_PER_S = 2e11


def is_flat(small_s: float, large_s: float, extra_bytes: int) -> bool:
    """Say whether the best times at two sizes leave no room for a copy of the extra bytes.

    The call's own time may double. But however slow the call, growth that an ordinary copy explains is one.
    """
    allowed_s = min(small_s + extra_bytes / _FASTEST_COPY_BYTES_PER_S, extra_bytes / _PLAIN_COPY_BYTES_PER_S)
    return large_s - small_s < allowed_s


def probe(like: Memory, way: str) -> dict[str, bool]:
    """Return whether `map-WAY` and `unmap-WAY` are zero-copy on buffers of the same kind as `like`."""
    runtime, steps = like.runtime, (f"map-{way}", f"unmap-{way}")
    small_bytes = (
        min(_LARGE_BYTES, runtime.device.max_mem_alloc_size) // _SIZE_RATIO // UNIT_BYTES * UNIT_BYTES
    )
    with ExitStack() as stack:
        small, large = (
            Memory(stack, runtime, small_bytes * n, like.flags, like.svm) for n in (1, _SIZE_RATIO)
        )
        writers = [Writer(memory, None) for memory in (small, large) if way == "read"]
        best = {(step, memory): math.inf for step in steps for memory in (small, large)}
        for round_ in range(_MOST_ROUNDS):
            # A runtime that kept a copy from the last map would look flat too, so the device writes anew.
            for writer in writers:
                writer.run(writer.variants[-1 if runtime.is_cpu else 0], round_)
            # The first call after that finds cold caches and sleeping threads, so the sizes take turns at it.
            order, mapped = (small, large) if round_ % 2 else (large, small), []
            for memory in order if way == "write" else ():
                memory.spoil()
            for memory in order:
                seconds, words = timed(memory.map, read=way == "read", write=way == "write")
                best[steps[0], memory] = min(best[steps[0], memory], seconds)
                mapped.append(words)
            for words in mapped if way == "write" else ():
                words.fill(round_ + 1)
            for memory in order:
                best[steps[1], memory] = min(best[steps[1], memory], timed(memory.unmap)[0])
            flat = {s: is_flat(best[s, small], best[s, large], large.size_bytes - small_bytes) for s in steps}
            # Other work only ever adds time, so growth is believed only after every round has shown it.
            if round_ + 1 >= _LEAST_ROUNDS and all(flat.values()):
                break
        return flat
