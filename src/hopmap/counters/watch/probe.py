"""What a source of counters offers to `watch`: probes, each of which reads some meters at one moment."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from hopmap.discovery.reader import Reader
from hopmap.model.links import Rate
from hopmap.model.unknown import Maybe, Unknown

FORWARD, BACKWARD, BOTH = "a_to_b", "b_to_a", "both"
UP, WIDTH, SPEED = "up", "width", "speed"
GONE = -1
"""The value of UP for a device that no longer answers."""
SLOW_PERIOD_S = 1.0
"""States and errors are not read more often than this, however fast traffic is sampled."""
RESTING_PERIODS = 5

Values = Sequence[Maybe[float]]


class Wire(Struct, frozen=True):
    """A watched link. `kind` is a `LinkKind`, `network` or `memory`. Probes that name the same ends and kind share it.

    `width` is the number of lanes or links that the ceiling stands for, if losing some is never power saving.
    """

    a: str
    b: str
    kind: str
    ceiling: Maybe[Rate]
    width: int | None = None


class Meter(Struct, frozen=True):
    """One number about a wire.

    `quantity` is a direction of traffic, UP (1 or 0), WIDTH, SPEED (GT/s), or else the name of an error.
    A `total` only rises, and `scale` turns it into bytes. If it wraps, `bits` is its width; with `sticks`, it stops
    at that width's maximum instead. A `level` is a state, or a driver's own mean rate; an `estimate` is a rate
    from a short sample or a bound. Meters of one quantity and rank add up, and the lowest rank with a value counts.
    """

    wire: Wire
    quantity: str
    style: Literal["total", "level", "estimate"] = "total"
    scale: float = 1
    bits: int | None = None
    sticks: bool = False
    rank: int = 0


class Probe(Struct, frozen=True):
    """`read` returns a value for each meter, and reaches the machine only through its reader.

    Probes of one `lane` run in turn, in a thread of their own. A probe is not read more often than `period_s`.
    One that `rests` is read ever less often while its values stand still, down to once in RESTING_PERIODS.
    A `clocked` one returns one value more: the device's own time in seconds.
    """

    lane: str
    meters: tuple[Meter, ...]
    read: Callable[[Reader], Values]
    period_s: float = 0
    clocked: bool = False
    rests: bool = False


class Reading(Struct, frozen=True, array_like=True):
    """What a probe, named by its position, read so many seconds after the start."""

    probe: int
    seconds: float
    values: tuple[int | float | Unknown, ...]


class Round(Struct, frozen=True):
    """The readings that arrived since the last sample. `time` is the wall clock's."""

    seconds: float
    time: float | None
    readings: tuple[Reading, ...]


def unread(wire: Wire, reason: Unknown) -> Probe:
    """Make a probe that only says why a wire's traffic is not known."""
    return Probe(
        "",
        (Meter(wire, FORWARD, rank=9), Meter(wire, BACKWARD, rank=9)),
        lambda _: (reason, reason),
        math.inf,
    )
