"""Performance monitoring units (PMUs), their events, and the traffic that they counted."""

from msgspec import Struct

from hopmap.model.links import Rate
from hopmap.model.node import Cpus
from hopmap.model.unknown import Gap, Maybe

CHIPS = ("grace-hopper", "grace-superchip", "grace", "tegra410")
SOURCES = ("cpu", "gpu", "pcie", "remote-cpu", "remote-gpu", "remote-pcie")
DESTINATIONS = ("cpu-memory", "gpu-memory", "remote-cpu-memory", "remote-gpu-memory")
KINDS = ("ats", "egm", "not-ats", "read", "relaxed", "strong")
WORDS = ("config", "config1", "config2", "config3")


class PmuField(Struct, frozen=True):
    """A term of the event syntax. Its value fills `bits` of one of the four config words, lowest first."""

    name: str
    word: int
    bits: tuple[int, ...]

    @property
    def maximum(self) -> int:
        return (1 << len(self.bits)) - 1

    def place(self, value: int) -> int:
        return sum((value >> n & 1) << bit for n, bit in enumerate(self.bits))

    def take(self, word: int) -> int:
        return sum((word >> bit & 1) << n for n, bit in enumerate(self.bits))


class PmuEvent(Struct, frozen=True):
    """A named event. A count times `scale` is in `unit`."""

    name: str
    terms: str
    scale: float = 1
    unit: str = ""


class Pmu(Struct, frozen=True):
    """One PMU as sysfs describes it.

    It is opened once on each of `cpus`; None means that it follows a task. `sees` is empty unless hopmap knows it.
    """

    name: str
    type: Maybe[int]
    cpus: Maybe[Cpus] | None
    fields: tuple[PmuField, ...] = ()
    events: tuple[PmuEvent, ...] = ()
    sees: str = ""

    def field(self, name: str) -> PmuField | None:
        return next((field for field in self.fields if field.name == name), None)

    def event(self, name: str) -> PmuEvent | None:
        return next((event for event in self.events if event.name.lower() == name.lower()), None)


class PmuList(Struct, frozen=True):
    """The PMUs of a machine. `chip` is one of CHIPS, or None for any other."""

    chip: str | None
    pmus: tuple[Pmu, ...]
    synthetic: bool
    gaps: tuple[Gap, ...]


class Encoding(Struct, frozen=True):
    """An event as perf_event_open takes it. `event` is its spelling for perf, with every filter written out."""

    event: str
    pmu: str
    type: Maybe[int]
    cpus: Maybe[Cpus] | None
    config: int
    config1: int = 0
    config2: int = 0
    config3: int = 0
    scale: float = 1
    unit: str = ""
    modifiers: str = ""

    @property
    def words(self) -> tuple[int, int, int, int]:
        return self.config, self.config1, self.config2, self.config3


class Sighting(Struct, frozen=True):
    """One cell of a coverage table. `pmu` is None if no PMU of that socket sees the traffic, and `note` says why."""

    source: str
    kinds: tuple[str, ...]
    destination: str
    pmu: str | None
    events: tuple[str, ...] = ()
    note: str = ""

    @property
    def command(self) -> str | None:
        """The line that counts it."""
        return " ".join(("perf stat -a", *(f"-e {event}" for event in self.events))) if self.events else None


class Coverage(Struct, frozen=True):
    """Which PMU of one socket sees which traffic. `basis` says how the chip was told."""

    chip: str | None
    basis: str
    socket: int | None
    cells: tuple[Sighting, ...]
    notes: tuple[str, ...] = ()


class Count(Struct, frozen=True):
    """One counter over a whole run, scaled up if it ran for only `running_share` of the time."""

    event: str
    value: Maybe[float]
    unit: str = ""
    running_share: float | None = None
    scope: str | None = None


class TrafficPart(Struct, frozen=True):
    """What one kind of PMU adds to a row of traffic."""

    pmu: str
    what: str
    bytes: Maybe[float]


class Traffic(Struct, frozen=True):
    """Bytes that `source` asked for. `direction` is read, write or both: a read moves data towards the source."""

    source: str
    destination: str
    direction: str
    bytes: Maybe[float]
    bytes_per_s: Maybe[float]
    peak_bytes_per_s: float | None
    ceiling: Rate | None
    read_latency_s: float | None
    running_share: float | None
    parts: tuple[TrafficPart, ...]

    @property
    def link_share(self) -> float | None:
        """The mean rate as a share of the link's ceiling."""
        rate = self.bytes_per_s
        return rate / self.ceiling.bytes_per_s if self.ceiling and isinstance(rate, float) else None


class Stat(Struct, frozen=True):
    """What moved during one run.

    No byte is in two rows of `traffic`. `repeated` is a second view of some of those bytes, from another PMU.
    `status` is the command's as a shell gives it, and None for a saved run.
    """

    command: str | None
    status: int | None
    seconds: Maybe[float]
    chip: str | None
    counters: tuple[Count, ...]
    traffic: tuple[Traffic, ...]
    repeated: tuple[Traffic, ...]
    notes: tuple[str, ...]
    gaps: tuple[Gap, ...]
