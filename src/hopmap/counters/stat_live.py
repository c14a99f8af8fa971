"""Counts while a command runs."""

import shlex
import time
from collections.abc import Callable, Mapping, Sequence

from hopmap.counters import event_syntax, pmu_counting
from hopmap.counters.pmu_counting import COMMAND, NOT_COUNTED, Group, between
from hopmap.counters.pmu_host import Host, package_of
from hopmap.counters.pmu_plan import traffic_events
from hopmap.counters.stat_ledger import Ledger, Total
from hopmap.counters.stat_rows import Tap, understand
from hopmap.model.pmu import Count, Encoding, Stat
from hopmap.model.unknown import Gap, Maybe, Unknown

WHOLE_SOCKET = "These counts cover each whole socket: other jobs and the kernel are in them too."
_OWN = ("task-clock", "page-faults")  # which an ordinary user may count


def place(host: Host, event: Encoding, cpu: int) -> tuple[int | None, str | None]:
    """Return the package in which an event counts, and a name for the place if its PMU has several."""
    if cpu == COMMAND or (event.pmu in host.units and host.units[event.pmu].socket is not None):
        return None, None
    several = isinstance(event.cpus, frozenset) and len(event.cpus) > 1
    return package_of(host.node, cpu), f"CPU{cpu}" if several else None


def taps_of(host: Host, groups: Sequence[Group]) -> list[Tap]:
    """Number the events of some groups in order, and return those that mean something."""
    events = [(event, group.cpu) for group in groups for event in group.events]
    taps = []
    for index, (event, cpu) in enumerate(events):
        package, scope = place(host, event, cpu)
        if tap := understand(index, event.event, event.unit, package, cpu if scope else 0):
            taps.append(tap)
    return taps


def measure(
    host: Host,
    command: Sequence[str],
    events: Sequence[str],
    filters: Mapping[str, int],
    run: Callable[[Callable[[], None]], int],
) -> Stat:
    """Count `events`, or else the machine's traffic, while `run` runs the command and calls back at intervals."""
    gaps = []
    wanted = [
        e for text in events for one in event_syntax.split_events(text) for e in host.encode(one, filters)
    ]
    if not events:
        wanted = traffic_events(host, filters)
        if not wanted:
            gaps.append(Gap("traffic", host.nothing_known()))
        wanted += map(event_syntax.encode_built_in, _OWN)
    reader = host.reader
    groups, failed = pmu_counting.open_groups(reader, wanted)
    # What did not open stays in its row, which is then unknown instead of too small.
    taps = taps_of(host, groups + [Group(cpu, (event,), ()) for event, cpu, _ in failed])
    missing: list[Maybe[float]] = [reason for _, _, reason in failed]
    counted = [True] * sum(len(group.events) for group in groups) + [False] * len(failed)
    chip = host.chip if taps else None
    ledger = Ledger(taps, counted, chip, host.node if taps else None)

    last: list[Maybe[list[int]]] = []

    def tick() -> None:
        now = [group.read(reader) for group in groups]
        rates: list[Maybe[float]] = []
        for group, span in zip(groups, map(between, last, now), strict=True):
            if isinstance(span, Unknown):
                rates += [NOT_COUNTED] * len(group.events)
            else:
                rates += [
                    n * event.scale / span.seconds for n, event in zip(span.counts, group.events, strict=True)
                ]
        ledger.sample(rates + missing)
        last[:] = now

    start = time.monotonic()
    first = [group.read(reader) for group in groups]
    last += first
    status = run(tick)
    final = [group.read(reader) for group in groups]
    seconds = time.monotonic() - start

    totals = []
    for group, span in zip(groups, map(between, first, final), strict=True):
        for n, event in enumerate(group.events):
            scope = place(host, event, group.cpu)[1]
            if isinstance(span, Unknown):
                totals.append(Total(Count(event.event, span, event.unit, None, scope), span))
            else:
                count = Count(
                    event.event, span.counts[n] * event.scale, event.unit, span.running_share, scope
                )
                totals.append(Total(count, span.seconds))
    totals += [
        Total(Count(e.event, why, e.unit, None, place(host, e, cpu)[1]), why) for e, cpu, why in failed
    ]
    traffic, repeated = ledger.finish(totals)
    notes = [WHOLE_SOCKET] * any(group.cpu != COMMAND for group in groups)
    counters = tuple(total.count for total in totals)
    return Stat(
        shlex.join(command), status, seconds, chip, counters, traffic, repeated, tuple(notes), tuple(gaps)
    )
