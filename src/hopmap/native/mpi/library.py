"""Helps mpi4py's wheel to the right MPI library. An mpi4py that was built from source needs none of this."""

import contextlib
import ctypes
import os
import site
import struct
import sys

MPICH_ABI = "libmpi.so.12"
"""The name under which the wheel asks for MPICH and its relatives."""
MPICH_NAMES = (MPICH_ABI, "libmpich.so.12")
OPEN_MPI_NAMES = ("libmpi.so.40",)

_CHOICE = "MPI4PY_LIBMPI"
_ET_DYN, _READ_WRITE = 3, 6
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 1, 5, 6, 10, 11, 14


def prefer(names: tuple[str, ...]) -> None:
    """Put these before the system's default MPI, but after one that the user has named, installed or loaded."""
    if "mpi4py.MPI" in sys.modules or "MPI4PY_MPIABI" in os.environ:
        return
    own = [os.path.join(prefix, "lib") for prefix in (sys.prefix, site.getuserbase()) if prefix != "/usr"]
    folders = filter(os.path.isdir, [*own, *os.environ.get("LD_LIBRARY_PATH", "").split(":")])
    # Child processes inherit the variable, and so get the same MPI. The empty entry is the system's default.
    os.environ.setdefault(_CHOICE, ":".join([*folders, *names, ""]))


def _alias(name: str, target: str) -> bytes:
    """Return a 64-bit ELF library without code, which is called `name` and needs `target`."""
    with open("/proc/self/exe", "rb") as program:
        ident, machine, flags = struct.unpack("=16s2xH28xI", program.read(52))
    strings = b"\0".join([b"", name.encode(), os.fsencode(target), b""])
    header, segment, entry, symbol = 64, 56, 16, 24
    dynamic_at, dynamic_size = header + 3 * segment, 7 * entry
    symbols_at = dynamic_at + dynamic_size
    size = symbols_at + symbol + len(strings)
    segments = ((_PT_LOAD, 0, size), (_PT_DYNAMIC, dynamic_at, dynamic_size), (_PT_GNU_STACK, 0, 0))
    entries = {
        _DT_SONAME: 1, _DT_NEEDED: len(name) + 2, _DT_SYMTAB: symbols_at, _DT_SYMENT: symbol,
        _DT_STRTAB: symbols_at + symbol, _DT_STRSZ: len(strings), 0: 0,
    }  # fmt: skip
    page = os.sysconf("SC_PAGE_SIZE")
    return b"".join(
        [
            struct.pack(
                "=16s2HI3QI3H6x", ident, _ET_DYN, machine, 1, 0, header, 0, flags, header, segment, 3
            ),
            *(struct.pack("=2I6Q", kind, _READ_WRITE, at, at, at, n, n, page) for kind, at, n in segments),
            *(struct.pack("=2Q", *pair) for pair in entries.items()),
            bytes(symbol),
            strings,
        ]
    )


def lend_mpich_name() -> None:
    """Make an MPICH of another name, such as Debian's, answer to `MPICH_ABI` in this process.

    A link would not do: the loader reads LD_LIBRARY_PATH only when a process starts.
    """
    chosen = [name for name in os.environ.get(_CHOICE, "").split(":") if name and not os.path.isdir(name)]
    for target in (*chosen, *MPICH_NAMES):
        with contextlib.suppress(OSError):
            ctypes.CDLL(target)
            # The file stays open: the loader would take a later one of the same number for this library.
            descriptor = os.memfd_create(MPICH_ABI)
            os.write(descriptor, _alias(MPICH_ABI, target))
            ctypes.CDLL(f"/proc/self/fd/{descriptor}")
            return
