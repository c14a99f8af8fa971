"""perf_event_open(2), for counting. Events are opened running and read as differences, so no ioctl is needed."""

import errno
import os
import struct

from hopmap.syscalls.calls import PERF_EVENT_OPEN, call

INHERIT_FROM_EXEC = 1 << 0 | 1 << 1 | 1 << 12  # disabled, inherit, enable_on_exec
EXCLUDE_USER, EXCLUDE_KERNEL, EXCLUDE_HYPERVISOR = 1 << 4, 1 << 5, 1 << 6
_READ_FORMAT = 1 | 2 | 8  # time enabled, time running, the whole group
_CLOSE_ON_EXEC = 8
# type, size, config, read_format, flags, config1, config2, config3. An older kernel accepts a zeroed tail.
_ATTR = struct.Struct("=IIQ16xQQ8xQQ56xQ")


def open_event(kind: int, configs: tuple[int, ...], flags: int, pid: int, cpu: int, leader: int = -1) -> int:
    """Return the event's descriptor. `configs` are config to config3. Raises OSError."""
    attr = _ATTR.pack(kind, _ATTR.size, configs[0], _READ_FORMAT, flags, *configs[1:])
    return call(PERF_EVENT_OPEN, attr, pid, cpu, leader, _CLOSE_ON_EXEC)


def read_group(leader: int, members: int) -> list[int]:
    """Return the nanoseconds enabled and running, and then each member's count. Raises OSError."""
    size = 8 * (3 + members)
    data = os.read(leader, size)
    if len(data) != size:  # the event is in its error state, or its CPU went offline and the group broke up
        raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
    return list(struct.unpack(f"={3 + members}Q", data)[1:])
