"""What this process may do, and what its environment points to. No path leaves this module: one could name a user."""

import contextlib
import os
import re
import resource
from typing import Any

_IPC_LOCK, _SYS_ADMIN, _PERFMON = 14, 21, 38  # capabilities


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read(1 << 14)
    return ""


def _capable(*numbers: int) -> bool:
    """Capabilities that are held only inside a user namespace do not count here."""
    held = re.search(r"^CapEff:\s*([0-9a-f]+)", _text("/proc/self/status"), re.MULTILINE)
    outermost = _text("/proc/self/uid_map").split() in ([], ["0", "0", "4294967295"])
    return held is not None and outermost and any(int(held[1], 16) >> number & 1 for number in numbers)


def limits() -> dict[str, Any]:
    locked, shared = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0], None
    with contextlib.suppress(OSError):
        disk = os.statvfs("/dev/shm")
        shared = disk.f_blocks * disk.f_frsize or None
    rocm = os.environ.get("ROCM_PATH")
    version = re.match(r"\d+\.\d+(\.\d+)?", _text(f"{rocm}/.info/version")) if rocm else None
    return {
        "locked_bytes": None if locked == resource.RLIM_INFINITY or _capable(_IPC_LOCK) else locked,
        "shared_memory_bytes": shared,
        "page_bytes": resource.getpagesize(),
        "may_count": _capable(_SYS_ADMIN, _PERFMON),
        "has_topology_file": os.path.isfile(os.environ.get("NCCL_TOPO_FILE", "")),
        "rocm_version": version[0] if version else None,
    }
