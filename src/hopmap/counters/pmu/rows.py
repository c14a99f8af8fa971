"""Decides which counters make up each row of traffic, so that no byte is in two rows."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hopmap.counters.pmu import event_syntax, tables
from hopmap.counters.pmu.host import SUPERCHIP, c2c_gpus, c2c_link
from hopmap.counters.pmu.tables import BOTH, GPU, LOCAL, READ, REMOTE, WRITE, Family, Meaning
from hopmap.errors import InputError
from hopmap.model import wording
from hopmap.model.links import Basis, Rate
from hopmap.model.node import Node
from hopmap.model.unknown import known

OTHERS = "other-sockets"
_C2C = Rate(450e9, Basis.DATASHEET)  # each way: apps.fz-juelich.de/jsc/hps/jupiter/configuration.html
_UNITS = {"mib": 1 << 20, "bytes": 1}
_CHANNELS = 100  # more than any PMU has
_UNMERGED = re.compile(r"(\S+) \[(\w+)\]")


class Tap(Struct, frozen=True):
    """An understood counter. `index` is its place in the caller's list, and `masks` are its filters."""

    index: int
    family: Family
    socket: int | None
    instance: int | None
    meaning: Meaning
    masks: tuple[int, ...]
    bytes_per_value: float

    def overlaps(self, other: "Tap") -> bool:
        return (
            self.family is other.family
            and (self.meaning.place, self.meaning.channel) == (other.meaning.place, other.meaning.channel)
            and all(
                a == b or None in (a, b)
                for a, b in ((self.socket, other.socket), (self.instance, other.instance))
            )
            and all(a & b for a, b in zip(self.masks, other.masks, strict=True))
        )

    @property
    def selection(self) -> tuple[object, ...]:
        return (
            self.family.key,
            self.socket,
            self.instance,
            self.meaning.place,
            self.meaning.channel,
            self.masks,
        )


class Row(Struct):
    """A sum of counters. `gpu` names the GPU whose link the bytes cross; `crosses` says that they leave a socket."""

    source: str
    destination: str
    direction: str
    socket: int | None
    terms: list[Tap]
    ceiling: Rate | None = None
    gpu: str | None = None
    crosses: bool = False
    repeated: bool = False


def understand(index: int, event: str, unit: str, package: int | None, part: int = 0) -> Tap | None:
    """Tell what an event counts from its spelling alone.

    `package` is where it was counted, if that is known. Readings that differ in `part`, such as two dies, add up.
    """
    if match := _UNMERGED.fullmatch(event):
        event = f"{match[2]}/{match[1].split('/')[1] if '/' in match[1] else match[1]}/"
    try:
        parsed = event_syntax.parse(event)
        found = tables.unit_of(parsed.pmu) if parsed else None
        if parsed is None or found is None:
            return None
        words = list(event_syntax.encode(parsed, found.family.describe(parsed.pmu)).words)
    except InputError:
        return None
    family, meaning = found.family, found.family.meanings.get(words[0])
    masks = tuple(words[word] & bits or bits for word, bits in family.filters)
    for word, bits in family.filters:
        words[word] &= ~bits
    if meaning is None or any(words[1:]) or (unit and unit.lower() not in _UNITS):
        return None
    if found.socket is None:
        meaning = replace(meaning, channel=meaning.channel + _CHANNELS * part)
    size = _UNITS[unit.lower()] if unit else meaning.bytes_per_count
    return Tap(
        index, family, package if found.socket is None else found.socket, found.instance, meaning, masks, size
    )


def _breadth(tap: Tap) -> tuple[bool, bool, int]:
    return tap.socket is not None, tap.instance is not None, -sum(mask.bit_count() for mask in tap.masks)


def _disjoint(taps: Sequence[Tap], counted: Sequence[bool]) -> list[tuple[str, list[Tap]]]:
    """Return sums that share no byte, each with its direction. Wider counters win, and counted ones before all."""
    by_selection: dict[tuple[object, ...], dict[str, Tap]] = {}
    for tap in sorted(taps, key=lambda tap: (not counted[tap.index], _breadth(tap))):
        if tap.meaning.quantity in (READ, WRITE, BOTH):
            by_selection.setdefault(tap.selection, {}).setdefault(tap.meaning.quantity, tap)
    offers: list[tuple[str, list[Tap]]] = []
    for found in by_selection.values():
        good = {way: tap for way, tap in found.items() if counted[tap.index]}
        if BOTH not in good or len(good) == 3:
            offers += [(way, [found[way]]) for way in (READ, WRITE) if way in found] or [
                (BOTH, [found[BOTH]])
            ]
        elif len(good) == 1:
            offers.append((BOTH, [good[BOTH]]))
        else:
            way, other = (READ, WRITE) if READ in good else (WRITE, READ)
            less = replace(good[way], bytes_per_value=-good[way].bytes_per_value)
            offers += [(way, [good[way]]), (other, [good[BOTH], less])]
    taken: list[tuple[str, list[Tap]]] = []
    for way, terms in sorted(offers, key=lambda offer: not counted[offer[1][0].index]):
        if not any(terms[0].overlaps(old[0]) and (way == was or BOTH in (way, was)) for was, old in taken):
            taken.append((way, terms))
    # AMD's controllers and its fabric see the same bytes.
    live = {terms[0].family.key for _, terms in taken if counted[terms[0].index]}
    spare = tables.FABRIC if tables.UMC.key in live else tables.UMC if tables.FABRIC.key in live else None
    return [(way, terms) for way, terms in taken if terms[0].family is not spare]


def _filter_text(tap: Tap, position: int) -> str:
    """Spell a filter that leaves something out."""
    word, bits = tap.family.filters[position]
    mask = tap.masks[position]
    fields = [field for field in tap.family.fields if field.word == word and field.take(mask)]
    terms = (f.name if len(f.bits) == 1 else f"{f.name}={f.take(mask):#x}" for f in fields)
    return "" if mask == bits else f"[{','.join(terms)}]"


def _memory_of_package(node: Node | None, socket: int | None) -> str:
    cpus = [package.cpus for package in node.packages if known(package.index) == socket] if node else []
    inside = (
        [n.id for n in node.numa if n.has_cpus and cpus[0] & (known(n.cpus) or set())]
        if node and cpus
        else []
    )
    return wording.names(inside) or ("memory" if socket is None else f"memory@package{socket}")


def _row(tap: Tap, direction: str, chip: str | None, node: Node | None) -> Row:
    family, socket, place = tap.family, tap.socket, tap.meaning.place
    at = "" if socket is None else f"@package{socket}"
    row = Row("any", _memory_of_package(node, socket), direction, socket, [], crosses=place == REMOTE)
    if family in tables.CONTROLLERS:
        return row
    gpus = [gpu.id for gpu in c2c_gpus(node, socket)] if node and socket is not None else []
    from_gpu = family in (tables.C2C0, tables.C2C1) and chip != SUPERCHIP
    if from_gpu and len(gpus) == 2 and tap.masks[0] != 3:
        gpus = [gpus[tap.masks[0] - 1]]
        gpu = gpus[0]
    else:
        gpu = (wording.names(gpus) or f"gpu{at}") + (_filter_text(tap, 0) if from_gpu else "")
    if family is tables.UCF:
        place = {0x100: LOCAL, 0x200: GPU}.get(tap.masks[1], "")
    local = "memory" if socket is None else f"numa{socket}"
    row.destination = {LOCAL: local, GPU: gpu, REMOTE: OTHERS}.get(place, "")
    if family in tables.TEGRA410:
        if family is tables.ROOT_COMPLEX or not place:
            row.destination = f"any-memory{at if family is tables.UCF else ''}{_filter_text(tap, 1)}"
        row.source = ("any" if family is tables.UCF else f"pcie{at}") + _filter_text(tap, 0)
    elif from_gpu:
        row.source = gpu
    elif family is tables.SCF:
        row.source = f"cpu{at}" if place == REMOTE else "cpu"
    elif family is tables.PCIE:
        row.source = f"pcie{at}{_filter_text(tap, 0)}"
    else:
        # A socket is never its own remote, so its own bit changes nothing.
        every = family is tables.CNVLINK and socket is not None and tap.masks[0] | 1 << socket == 0xF
        row.source, row.crosses = OTHERS + ("" if every else _filter_text(tap, 0)), True
    if from_gpu or place == GPU:
        row.gpu = gpu
        links = [link for name in gpus if node and (link := c2c_link(node, name))]
        rates = [rate for link in links if (rate := known(link.ceiling))]
        if rates:
            row.ceiling = replace(rates[0], bytes_per_s=sum(rate.bytes_per_s for rate in rates))
    on_c2c = row.gpu is not None or (chip == SUPERCHIP and row.crosses)
    if on_c2c and row.ceiling is None and family in tables.GRACE and socket is not None:
        row.ceiling = _C2C
    if direction == BOTH:  # a ceiling is for one direction
        row.ceiling = None
    return row


def _repeats(row: Row, other: Row) -> bool:
    """Whether `other` holds bytes of `row`: traffic between sockets is seen where it starts and where it ends."""
    mine, theirs = row.terms[0], other.terms[0]
    if row.direction != other.direction and BOTH not in (row.direction, other.direction):
        return False
    if mine.family is tables.ROOT_COMPLEX:
        return theirs.family is tables.UCF
    if row.socket == other.socket and row.socket is not None:
        return False
    if mine.family is tables.SCF:
        return row.destination == OTHERS and theirs.family is tables.SCF and other.destination != OTHERS
    return row.source.startswith(OTHERS) and theirs.family is not tables.SCF and other.destination == OTHERS


def plan_rows(taps: Sequence[Tap], counted: Sequence[bool], chip: str | None, node: Node | None) -> list[Row]:
    """Return the rows of traffic that some counters give. `counted` says which of them have a value."""
    rows: dict[tuple[object, ...], Row] = {}
    for direction, terms in _disjoint(taps, counted):
        row = _row(terms[0], direction, chip, node)
        rows.setdefault((row.socket, row.source, row.destination, direction), row).terms += terms
    with_values = [row for row in rows.values() if all(counted[tap.index] for tap in row.terms)]
    for row in rows.values():
        row.repeated = any(_repeats(row, other) for other in with_values)
    return sorted(rows.values(), key=lambda r: (r.socket or 0, r.source, r.destination, r.direction))
