"""System calls by number. It uses `_ctypes`: the `ctypes` package costs a quarter of Python's start."""

import _ctypes
import errno
import os

# mbind, set_mempolicy, get_mempolicy, move_pages, perf_event_open
_GENERIC = (235, 237, 236, 239, 241)
_NUMBERS = {
    "x86_64": (237, 238, 239, 279, 298),
    "aarch64": _GENERIC,
    "riscv64": _GENERIC,
    "ppc64le": (259, 261, 260, 301, 319),
    "ppc64": (259, 261, 260, 301, 319),
}
MBIND, SET_MEMPOLICY, GET_MEMPOLICY, MOVE_PAGES, PERF_EVENT_OPEN = range(5)
BIND = 2


class Word(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = Word


WORD_BITS = 8 * _ctypes.sizeof(Word)
_syscall = _Function(_ctypes.dlsym(_ctypes.dlopen(None), "syscall"))  # type: ignore[arg-type]


def call(which: int, *args: object) -> int:
    numbers = _NUMBERS.get(os.uname().machine)
    if numbers is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    result: int = _syscall(*(Word(arg) if isinstance(arg, int) else arg for arg in (numbers[which], *args)))
    if result < 0:
        raise OSError(_ctypes.get_errno(), os.strerror(_ctypes.get_errno()))
    return result


def node_mask(nodes: list[int]) -> tuple[object, int]:
    # The kernel drops the last bit of the count it is given, silently.
    count = max(nodes) + 2
    mask = sum(1 << node for node in set(nodes))
    words = [mask >> shift & (1 << WORD_BITS) - 1 for shift in range(0, count, WORD_BITS)]
    return (Word * len(words))(*words), count
