"""NUMA memory policy and page queries, without libnuma. Failures raise OSError."""

import ctypes

from hopmap.syscalls.calls import BIND, MBIND, MOVE_PAGES, call, node_mask


def bind_range(address: int, size: int, nodes: list[int]) -> None:
    """Make the untouched pages of a range come from these nodes."""
    call(MBIND, address, size, BIND, *node_mask(nodes), 0)


def page_nodes(addresses: list[int]) -> list[int | None]:
    """Return the node of each page of this process, or None where the kernel does not say."""
    status = (ctypes.c_int * len(addresses))()
    call(MOVE_PAGES, 0, len(addresses), (ctypes.c_void_p * len(addresses))(*addresses), 0, status, 0)
    return [node if node >= 0 else None for node in status]
