"""Times messages between two ranks, and checks what arrives."""

import itertools
import time
from array import array
from functools import partial
from typing import NamedTuple

from hopmap.native.mpi.endpoints import HostEndpoint, Step
from hopmap.native.mpi.world import World, overdue

PASS_S = 0.01
SLOWEST_BYTES_PER_S = 1e7
_MAX_TRIPS = 20_000
_DATA, _CONTROL = 1, 2


class Timing(NamedTuple):
    """One end's view of each pass, per message. `waited` is the time for which it was ready but had no CPU."""

    device: str
    seconds: tuple[float, ...]
    waited: tuple[float, ...]
    verified: bool


def _waited_s() -> float:
    try:
        with open("/proc/thread-self/schedstat", "rb") as stream:
            return int(stream.read().split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        # Without the scheduler's statistics, all the time off the CPU gets the benefit of the doubt.
        return time.perf_counter() - time.thread_time()


def _time(first: Step, second: Step, trips: int) -> float:
    start = time.perf_counter()
    for _ in itertools.repeat(None, trips):
        first()
        second()
    return time.perf_counter() - start


def ping_pong(
    world: World, end: HostEndpoint, partner: int, size_bytes: int, passes: int, seed: int, pair: str
) -> Timing:
    """Both ranks call this. `seed` must differ from that of earlier calls, and `pair` names the two."""
    comm, mpi, leads = world.comm, world.mpi, world.rank < partner
    outgoing, incoming = (
        [mpi.buffer.fromaddress(address, size_bytes), size_bytes, mpi.BYTE]
        for address in (end.outgoing, end.incoming)
    )
    end.fill(size_bytes, 2 * seed + leads)
    end.clear(size_bytes)
    limit_s, silence = (
        world.deadline_s + 2 * size_bytes / SLOWEST_BYTES_PER_S,
        f"no message passed between {pair}",
    )
    guarded = partial(world.watchdog, limit_s, overdue(silence, limit_s))
    # The first exchange makes the connection. It does not block, so that a dead link is named and not waited for.
    world.wait(
        [comm.Irecv(incoming, partner, _DATA), comm.Isend(outgoing, partner, _DATA)],
        limit_s,
        silence,
    )
    steps = end.around(
        partial(comm.Send, outgoing, partner, _DATA), partial(comm.Recv, incoming, partner, _DATA), size_bytes
    )
    first, second = steps if leads else steps[::-1]

    def agree(own: int) -> int:
        """Return the leader's number. It also makes both start at once."""
        theirs = array("q", [0])
        comm.Sendrecv(array("q", [own]), partner, _CONTROL, theirs, partner, _CONTROL)
        return own if leads else theirs[0]

    # Passes that are too short are the warm-up.
    trips, wanted = 0, 1
    while wanted > trips:
        with guarded():
            trips = agree(wanted)
            took = _time(first, second, trips)
            wanted = agree(
                trips if took > PASS_S / 2 else min(int(trips * PASS_S / took), 8 * trips, _MAX_TRIPS)
            )

    seconds, waited, verified = [], [], True
    for _ in range(passes):
        end.clear(size_bytes)
        with guarded():
            agree(0)
            before = _waited_s()
            seconds.append(_time(first, second, trips) / (2 * trips))
            waited.append((_waited_s() - before) / (2 * trips))
            agree(0)  # a check must not compete with the partner's last receive
        verified &= end.holds(size_bytes, 2 * seed + (not leads))
    return Timing(end.device, tuple(seconds), tuple(waited), verified)
