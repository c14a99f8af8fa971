"""The machine that this process runs on."""

import errno
import os
from collections.abc import Callable
from typing import Any

from hopmap.model.node import Origin
from hopmap.model.unknown import Maybe
from hopmap.source.files import list_folder, read_file, read_link
from hopmap.source.interface import Source, failure

VARIABLES = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "CUDA_DEVICE_ORDER",
    "HSA_XNACK",
    "OMP_NUM_THREADS",
)
"""The only environment variables that reach a map or a snapshot."""

_PROCESS: dict[str, Callable[[], Any]] = {
    "affinity": lambda: sorted(os.sched_getaffinity(os.getpid())),
    "environment": lambda: {name: os.environ[name] for name in VARIABLES if name in os.environ},
    "machine": lambda: os.uname().machine,
    "uid": os.geteuid,
}


class LiveSource(Source):
    """Reads /sys and /proc, and asks about this process."""

    origin = Origin("live")

    def read(self, path: str, offset: int = 0, size: int | None = None) -> Maybe[bytes]:
        return read_file(path, path, offset, size)

    def list(self, path: str) -> Maybe[tuple[str, ...]]:
        return list_folder(path, path)

    def readlink(self, path: str) -> Maybe[str]:
        return read_link(path, path)

    def can_open(self, path: str) -> Maybe[bool]:
        # access(2) passes the same mode, ACL and device-cgroup checks as open(2), in the kernel's
        # inode_permission(), and unlike opening a render node it does not wake a sleeping GPU.
        if not os.path.exists(path):
            return failure(errno.ENOENT, path)
        return os.access(path, os.R_OK | os.W_OK, effective_ids=True)

    def query(self, library: str, function: str, *args: Any) -> Maybe[Any]:
        if library == "process":
            return _PROCESS[function]()
        return super().query(library, function, *args)
