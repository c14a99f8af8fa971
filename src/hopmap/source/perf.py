"""Answers `query("perf", "read", CPU, FLAGS, TYPE, CONFIG, CONFIG1, CONFIG2, CONFIG3, CONFIG, ...)`.

The four words of each event follow one another. The events form one group, which is opened on first use and
then kept. CPU -1 counts the programs that the asking thread starts afterwards, instead of a whole CPU.
The answer is `[enabled_ns, running_ns, count, ...]`, as the kernel gives it.
"""

import os

from hopmap.model.unknown import Maybe
from hopmap.source.interface import failure
from hopmap.syscalls import perf

_WHERE = "perf_event_open"


class Groups:
    """The open groups of one source."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, ...], list[int]] = {}

    def read(self, *request: int) -> Maybe[list[int]]:
        try:
            if request not in self._open:
                self._open[request] = _open_group(*request)
            members = self._open[request]
            return perf.read_group(members[0], len(members))
        except OSError as error:
            return failure(error.errno, _WHERE)

    def close(self) -> None:
        while self._open:
            _close(self._open.popitem()[1])


def _open_group(cpu: int, flags: int, kind: int, *words: int) -> list[int]:
    pid, flags = (0, flags | perf.INHERIT_FROM_EXEC) if cpu < 0 else (-1, flags)
    members: list[int] = []
    try:
        for start in range(0, len(words), 4):
            leader = members[0] if members else -1
            members.append(perf.open_event(kind, words[start : start + 4], flags, pid, cpu, leader))
    except OSError:
        _close(members)
        raise
    return members


def _close(members: list[int]) -> None:
    for member in reversed(members):
        os.close(member)
