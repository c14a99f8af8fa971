"""What the PMUs offer to `watch`: running totals of bytes on each wire that they see."""

from collections.abc import Sequence

from hopmap.counters.pmu import tables
from hopmap.counters.pmu.counting import Group, between, open_groups
from hopmap.counters.pmu.host import SUPERCHIP, Host, c2c_link
from hopmap.counters.pmu.ledger import add_up
from hopmap.counters.pmu.plan import traffic_events
from hopmap.counters.pmu.rows import OTHERS, Row, Tap, plan_rows
from hopmap.counters.pmu.taps import taps_of
from hopmap.counters.watch.probe import BACKWARD, BOTH, FORWARD, Meter, Probe, Values, Wire
from hopmap.discovery.pmu import is_grace
from hopmap.discovery.reader import Reader
from hopmap.model.catalogue import UNPUBLISHED
from hopmap.model.links import LinkKind
from hopmap.model.node import Node
from hopmap.model.unknown import Gap, Maybe, Unknown

_SUBJECT = "PMU counters"


def _meters(row: Row, node: Node, chip: str | None) -> list[Meter]:
    """Return a meter for each wire that a row's bytes cross."""

    def meter(wire: Wire, asker_is_a: bool, rank: int = 0) -> Meter:
        towards_b = asker_is_a == (row.direction == tables.WRITE)
        return Meter(
            wire, BOTH if row.direction == tables.BOTH else FORWARD if towards_b else BACKWARD, rank=rank
        )

    family, package = row.terms[0].family, "package" + ("s" if row.socket is None else str(row.socket))
    meters = []
    if row.gpu and (link := c2c_link(node, row.gpu)):
        gpu_asks = row.source == row.gpu
        meters.append(
            meter(Wire(link.a, link.b, LinkKind.C2C, link.ceiling), gpu_asks == (link.a == row.gpu), 1)
        )
    if family in (tables.PCIE, tables.ROOT_COMPLEX):
        meters.append(meter(Wire(package, row.source, LinkKind.PCIE, UNPUBLISHED), asker_is_a=False))
    if row.crosses:
        ceiling = row.ceiling if chip == SUPERCHIP and row.ceiling else UNPUBLISHED
        meters.append(meter(Wire(package, OTHERS, LinkKind.SOCKET, ceiling), row.destination == OTHERS))
    elif family in (tables.SCF, tables.UCF, *tables.CONTROLLERS) and row.gpu is None:
        meters.append(meter(Wire(package, row.destination, "memory", UNPUBLISHED), asker_is_a=True))
    return meters


class _Totals:
    def __init__(self, groups: Sequence[Group], sums: Sequence[Sequence[Tap]]) -> None:
        self._groups, self._sums = groups, sums
        self._last: dict[int, list[int]] = {}
        self._totals = [[0.0] * len(group.events) for group in groups]

    def __call__(self, reader: Reader) -> Values:
        values: list[Maybe[float]] = []
        for n, group in enumerate(self._groups):
            values += self._advance(n, group.read(reader))
        return [add_up(terms, values) for terms in self._sums]

    def _advance(self, n: int, now: Maybe[list[int]]) -> Values:
        events = self._groups[n].events
        if isinstance(now, Unknown):
            return [now] * len(events)
        if n in self._last:
            span = between(self._last[n], now)
            if isinstance(span, Unknown):  # the next reading that counts is then scaled over this time too
                return [span] * len(events)
            self._totals[n] = [
                t + c * e.scale for t, c, e in zip(self._totals[n], span.counts, events, strict=True)
            ]
        self._last[n] = now
        return self._totals[n]


def probes(reader: Reader, node: Node, gaps: list[Gap]) -> list[Probe]:
    """Open the traffic counters. Those that do not open leave a gap with the remedy."""
    host = Host(Reader(reader.source), lambda: node)
    events = traffic_events(host, latency=False)
    if not events and is_grace(reader):
        gaps.append(Gap(_SUBJECT, host.nothing_known()))
    groups, failed = open_groups(reader, events)
    gaps += [Gap(_SUBJECT, reason) for reason in dict.fromkeys(reason for _, _, reason in failed)]
    opened = sum(len(group.events) for group in groups)
    taps = taps_of(host, groups + [Group(cpu, (event,), ()) for event, cpu, _ in failed])
    sums: dict[Meter, list[Tap]] = {}
    for row in plan_rows(taps, [True] * opened + [False] * len(failed), host.chip, node) if opened else ():
        for meter in _meters(row, node, host.chip):
            sums.setdefault(meter, []).extend(row.terms)
    whole = {meter: terms for meter, terms in sums.items() if all(tap.index < opened for tap in terms)}
    return [Probe("pmu", tuple(whole), _Totals(groups, list(whole.values())))] if whole else []
