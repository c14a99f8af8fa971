"""Turns one meter's readings into a rate. A wrap, a reset or a glitch never gives a false spike."""

from collections import deque

from hopmap.counters.watch.probe import BACKWARD, BOTH, FORWARD, Meter
from hopmap.model.numbers import ALL_ONES
from hopmap.model.unknown import Maybe, Unknown, Why, known

TRAFFIC = (FORWARD, BACKWARD, BOTH)
_MINUTE_S = 60
_SLACK = 1.5  # a reading's time is uncertain, so a true rate can seem to be somewhat above the ceiling
_NEAR_THE_END = 16  # a fall is a wrap only if it stands for less than this fraction of the range


class Track:
    """`value` is the last reading, `rate` its rise in a second, and `gained` all the rises that were believed."""

    def __init__(self, meter: Meter, judged_by_ceiling: bool = True) -> None:
        self.meter = meter
        self._where = f"{meter.wire.a}-{meter.wire.b}"
        self._early = Unknown(Why.UNREPORTED, self._where, "a rate needs two readings")
        self.value: Maybe[float] = Unknown(Why.TIMED_OUT, self._where, "it has not answered yet")
        self.rate: Maybe[float] = self.value
        self.gained: float = 0
        self.counted = self.stuck = False
        ceiling = known(meter.wire.ceiling) if meter.quantity in TRAFFIC and judged_by_ceiling else None
        self._limit = (
            ceiling.bytes_per_s * _SLACK * (1 + (meter.quantity == BOTH)) if ceiling else float("inf")
        )
        self._still_s = 0.0
        self._above_zero: float = 0  # the last reading that was
        self._rises: deque[tuple[float, float, float]] | None = None if meter.quantity in TRAFFIC else deque()

    def take(self, value: Maybe[float], elapsed_s: float, now: float) -> None:
        meter, last = self.meter, self.value
        if isinstance(value, Unknown):
            pass
        elif meter.sticks and meter.bits:
            self.stuck = value == (1 << meter.bits) - 1
        elif value in ALL_ONES:
            value = Unknown(Why.UNSUPPORTED, self._where, "not supported: the counter reads all ones")
        self.value, self._above_zero = value, known(last) or self._above_zero
        if isinstance(value, Unknown):
            self.rate = value
        elif meter.style != "total":
            self.rate = value * meter.scale
            if self.rate > self._limit and meter.style == "level":
                self.rate = self._doubt("the driver's figure is more than the link can carry")
        elif self.stuck:
            self.rate = self._doubt("the counter has stopped at its maximum")
        elif isinstance(last, Unknown) or elapsed_s <= 0:
            self.rate, self._still_s = self._early, 0
        elif value == last:
            self.rate, self.counted = 0.0, True
            self._still_s += elapsed_s
        else:
            self.rate = self._changed(last, value, elapsed_s, now)
            self._still_s = 0

    def _changed(self, last: float, value: float, elapsed_s: float, now: float) -> Maybe[float]:
        rise = value - last
        if rise < 0:
            span = 1 << (self.meter.bits or 0)
            rise += span
            if not 0 < rise < span / _NEAR_THE_END or rise * self.meter.scale > self._limit * elapsed_s:
                return self._doubt("the counter was reset")
        elif not last and 0 < self._above_zero <= value:
            # A driver that is restarting gives zeros for a while.
            return self._doubt("the counter came back from zero")
        rise *= self.meter.scale
        if rise > self._limit * elapsed_s:
            elapsed_s += self._still_s  # some drivers refresh their counters only now and then
            if rise > self._limit * elapsed_s:
                return self._doubt("the counter jumped by more than the link can carry")
        self.gained += rise
        self.counted = True
        if self._rises is not None:
            self._rises.append((now, elapsed_s, rise))
        return rise / elapsed_s

    def _doubt(self, detail: str) -> Unknown:
        return Unknown(Why.CONFLICT, self._where, detail)

    def last_minute(self, now: float) -> float:
        """Return the rise in the last minute. An interval that began earlier counts with its share."""
        while self._rises and self._rises[0][0] <= now - _MINUTE_S:
            self._rises.popleft()
        if not self._rises:
            return 0
        return sum(rise * min(1, (min(end, now) - now + _MINUTE_S) / span) for end, span, rise in self._rises)
