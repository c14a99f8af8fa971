"""Scenarios that ask the kernel, through libnuma and not through hopmap, where a benchmark's pages lie."""

import ctypes
import json
import mmap
from collections import Counter

from tests.guest.inside.commands import become_user, hopmap

_HUGE_PAGE = 2 << 20
_libnuma = ctypes.CDLL("libnuma.so.1", use_errno=True)


def pages_by_node(address, size_bytes):
    """Count the pages that exist in a range of this process's memory."""
    starts = range(address, address + size_bytes, mmap.PAGESIZE)
    addresses, nodes = (ctypes.c_void_p * len(starts))(*starts), (ctypes.c_int * len(starts))()
    if _libnuma.numa_move_pages(0, ctypes.c_ulong(len(starts)), addresses, None, nodes, 0):
        raise OSError(ctypes.get_errno(), "move_pages")
    return Counter(node for node in nodes if node >= 0)


def _watch(name):
    """Return a step after which each mapping adds a line to NAME.pages as it is closed."""

    class Watched(mmap.mmap):
        def close(self):
            address = ctypes.addressof(ctypes.c_char.from_buffer(self))
            # The margin that aligns the arrays can share a huge page with a neighbouring mapping.
            found = pages_by_node(address + -address % _HUGE_PAGE, len(self) - _HUGE_PAGE)
            with open(f"{name}.pages", "a") as log:
                print(json.dumps(found), file=log)
            super().close()

    return lambda: setattr(mmap, "mmap", Watched)


def pages():
    for name, options, *steps in (
        ("matrix", "--matrix"),
        ("far", "--threads 1 --cpu-node 0 --memory-node 1"),
        ("cpu-less", "--threads 2 --cpu-node 0 --memory-node 3", become_user),
        ("local", "--threads 2 --cpu-node 1"),
        ("memory-less", "--threads 2 --cpu-node 2"),
        ("no-memory", "--memory-node 2"),
        ("no-cpus", "--cpu-node 3"),
    ):
        hopmap(
            name, f"bench memory --json --test triad --size 4MiB --passes 1 {options}", _watch(name), *steps
        )
