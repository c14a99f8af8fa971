"""NUMA memory policy and page queries, without libnuma. Failures raise OSError."""

import ctypes
import errno
import os

# mbind, set_mempolicy, get_mempolicy, move_pages
_GENERIC = (235, 237, 236, 239)
_NUMBERS = {
    "x86_64": (237, 238, 239, 279),
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
    "ppc64le": (259, 261, 260, 301),
    "ppc64": (259, 261, 260, 301),
}
MBIND, SET_MEMPOLICY, GET_MEMPOLICY, MOVE_PAGES = range(4)
BIND = 2
WORD_BITS = 8 * ctypes.sizeof(ctypes.c_ulong)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long


def call(which: int, *args: object) -> None:
    numbers = _NUMBERS.get(os.uname().machine)
    if numbers is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    words = (ctypes.c_ulong(arg) if isinstance(arg, int) else arg for arg in args)
    if _libc.syscall(ctypes.c_long(numbers[which]), *words) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def node_mask(nodes: list[int]) -> tuple[object, int]:
    words = (ctypes.c_ulong * (max(nodes) // WORD_BITS + 2))()
    for node in nodes:
        words[node // WORD_BITS] |= 1 << node % WORD_BITS
    # The kernel drops the last bit of the count it is given, silently.
    return words, max(nodes) + 2


def bind_range(address: int, size: int, nodes: list[int]) -> None:
    """Make the untouched pages of a range come from these nodes."""
    call(MBIND, address, size, BIND, *node_mask(nodes), 0)


def page_nodes(addresses: list[int]) -> list[int | None]:
    """Return the node of each page of this process, or None where the kernel does not say."""
    status = (ctypes.c_int * len(addresses))()
    call(MOVE_PAGES, 0, len(addresses), (ctypes.c_void_p * len(addresses))(*addresses), 0, status, 0)
    return [node if node >= 0 else None for node in status]
