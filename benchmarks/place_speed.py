"""Planning 1,024 ranks on the 2,048-thread tree, against loading that tree."""

import statistics
import sys
import tempfile
import time

from peers import verdict

import hopmap
from tests.builder import machines


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


with tempfile.TemporaryDirectory() as scratch:
    tree, pairs = machines.huge().write(scratch), []
    for _ in range(9):
        node, loading = timed(lambda: hopmap.load(tree))
        pairs.append((timed(lambda node=node: hopmap.place(node, 1024, environment={}))[1], loading))
ratio = statistics.median(planning / loading for planning, loading in pairs)
planning, loading = (statistics.median(column) * 1e3 for column in zip(*pairs, strict=True))
print(
    f"planning {planning:.0f} ms against loading {loading:.0f} ms, ratio {ratio:.2f} ({verdict(ratio < 1)} 1)"
)
sys.exit(ratio >= 1)
