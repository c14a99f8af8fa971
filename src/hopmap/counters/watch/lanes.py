"""Reads probes on time, so that a slow or hung one holds up no other.

Waking a thread costs more than most reads, so one worker goes through the lanes in turn. Another joins whenever
lanes are kept waiting, and a lane that was slow last time gets one at once and is not waited for.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from queue import SimpleQueue

from hopmap.counters.watch.probe import RESTING_PERIODS, Probe, Reading, Round
from hopmap.discovery.reader import Reader

_PATIENCE_S = 0.02
_LONGEST_WAIT_S = 0.25
_REPEATS_BEFORE_REST = 5
_CATCH_UP_S = 0.1  # after a longer stall, missed samples are dropped and not taken in a burst


class _Lane:
    def __init__(self, name: str) -> None:
        self.name = name
        self.probes: list[tuple[int, Probe]] = []
        self.due: dict[int, float] = {}
        # A resting probe's values, and how often they repeated.
        self.still: dict[int, tuple[object, int]] = {}
        self.busy = False
        self.took_s = 0.0

    def period_s(self, position: int, probe: Probe) -> float:
        repeats = self.still.get(position, ((), 0))[1]
        return probe.period_s * min(max(1, repeats - _REPEATS_BEFORE_REST), RESTING_PERIODS)


class Lanes:
    """`reader_for` is called in a lane's own thread, so it may block."""

    def __init__(
        self, probes: Sequence[Probe], reader_for: Callable[[str], Reader], interval_s: float
    ) -> None:
        lanes: dict[str, _Lane] = {}
        for position, probe in enumerate(probes):
            lanes.setdefault(probe.lane, _Lane(probe.lane)).probes.append((position, probe))
        self._lanes, self._reader_for, self._interval_s = list(lanes.values()), reader_for, interval_s
        self._wait_s = min(_LONGEST_WAIT_S, interval_s * 0.8)
        self._queue: deque[tuple[_Lane, list[tuple[int, Probe]]]] = deque()
        self._readings: deque[Reading | BaseException] = deque()
        self._awaited: set[_Lane] = set()
        self._done = threading.Event()
        self._calls: SimpleQueue[bool] = SimpleQueue()
        self._idle: deque[None] = deque()
        self._workers = 0
        self._start = time.monotonic()

    def rounds(self) -> Generator[Round, None, None]:
        tick = self._start = time.monotonic()
        try:
            while True:
                yield self._round(tick - self._start)
                now = time.monotonic()
                tick += self._interval_s
                if now - tick > _CATCH_UP_S:
                    tick = now + self._interval_s / 2
                time.sleep(max(0, tick - now))
        finally:
            for _ in range(self._workers):
                self._calls.put(False)

    def _round(self, tick: float) -> Round:
        began, wall = time.monotonic(), time.time()
        jobs = []
        for lane in self._lanes:
            due = [] if lane.busy else [(n, p) for n, p in lane.probes if lane.due.get(n, -math.inf) <= tick]
            if due:
                lane.due.update((n, tick + lane.period_s(n, probe) * 0.999) for n, probe in due)
                lane.busy = True
                jobs.append((lane, due))
        slow = [job for job in jobs if job[0].took_s > _LONGEST_WAIT_S]
        quick = [job for job in jobs if job[0].took_s <= _LONGEST_WAIT_S]
        self._awaited = {lane for lane, _ in quick}
        self._done.clear()
        self._queue.extend(slow + quick)
        for _ in range(len(slow) + bool(quick)):
            self._call_worker()
        patience, helpers = min(_PATIENCE_S, self._wait_s / 2), 1
        while self._awaited and time.monotonic() < began + self._wait_s:
            if not self._done.wait(patience):
                for _ in range(min(helpers, len(self._queue))):
                    self._call_worker()
                helpers *= 4
            self._done.clear()
        readings = []
        while self._readings:
            if isinstance(reading := self._readings.popleft(), BaseException):
                raise reading
            readings.append(reading)
        return Round(began - self._start, wall, tuple(readings))

    def _call_worker(self) -> None:
        if self._idle:
            self._idle.pop()
        else:
            self._workers += 1
            threading.Thread(target=self._work, daemon=True).start()
        self._calls.put(True)

    def _work(self) -> None:
        while self._calls.get():
            while True:
                try:
                    lane, probes = self._queue.popleft()
                except IndexError:
                    break
                self._read(lane, probes)
            self._idle.append(None)

    def _read(self, lane: _Lane, probes: list[tuple[int, Probe]]) -> None:
        began = before = time.monotonic()
        try:
            reader = self._reader_for(lane.name)
            for position, probe in probes:
                values, after = tuple(probe.read(reader)), time.monotonic()
                self._readings.append(Reading(position, round((before + after) / 2 - self._start, 6), values))
                before = after
                if probe.rests:
                    last, repeats = lane.still.get(position, ((), 0))
                    lane.still[position] = values, (repeats + 1) * (values == last)
        except BaseException as error:
            self._readings.append(error)
        lane.took_s, lane.busy = time.monotonic() - began, False
        self._awaited.discard(lane)
        if not self._awaited:
            self._done.set()
