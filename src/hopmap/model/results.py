"""Routes, measurements and findings: separate documents that cite a node's ids."""

from enum import StrEnum

from msgspec import Struct

from hopmap.model.device_results import DeviceRun
from hopmap.model.links import Link, LinkKind, PeerReport, Rate
from hopmap.model.node import Node
from hopmap.model.unknown import UNSET, Gap, Maybe


class Hop(Struct, frozen=True):
    """One step of a route, in the direction of travel. Parallel `links` add up to its `ceiling`."""

    a: str
    b: str
    kind: LinkKind
    ceiling: Maybe[Rate]
    links: tuple[Link, ...] = ()
    shared_with: tuple[str, ...] = ()


class Outcome(StrEnum):
    """A rule's answer, worst first. Missing evidence is NOT_CHECKED, never PASS."""

    FAIL = "fail"
    WARN = "warn"
    NOTE = "note"
    NOT_CHECKED = "not-checked"
    PASS = "pass"
    NOT_APPLICABLE = "not-applicable"


ALARMS = (Outcome.FAIL, Outcome.WARN)


class Finding(Struct, frozen=True):
    """What one rule says about some devices.

    `evidence` gives each value read, with its source. `links` are the ends of the map's links that are at fault.
    """

    rule: str
    outcome: Outcome
    subjects: tuple[str, ...]
    message: str
    evidence: tuple[str, ...] = ()
    remedy: str | None = None
    links: tuple[tuple[str, str], ...] = ()


class Route(Struct, frozen=True):
    """The way that data most likely takes. It is an inference; `peer_report` is the driver's own word.

    `kind` is LOCAL, NVL, XGMI, C2C, PIX, PXB, PHB, NODE or SYS. `bytes_per_s` is the ceiling, unknown
    if any hop's is; the known hops still give `upper_bound_bytes_per_s`. `expected_bytes_per_s` is the
    range that healthy hardware reaches. `verdict` judges `measured_bytes_per_s`, if one was given.
    """

    source: str
    destination: str
    kind: Maybe[str]
    hops: tuple[Hop, ...]
    bytes_per_s: Maybe[float]
    upper_bound_bytes_per_s: float | None
    bottleneck: Hop | None
    expected_bytes_per_s: Maybe[tuple[float, float]]
    expected_source: str | None = None
    peer_report: PeerReport | None = None
    notes: tuple[str, ...] = ()
    measured_bytes_per_s: float | None = None
    verdict: Finding | None = None


class Measurement(Struct, frozen=True, kw_only=True):
    """One benchmark result.

    `bytes_per_s` is the median pass and `seconds` its time (for latency, the time of one load).
    `spread` is the slowest pass less the fastest, over the median. `counts` is `traffic` (every byte
    read and written) or `payload`. Data that did not verify has no rate. `series` names the table
    that the result belongs to: threads, nodes, matrix or sweep.
    """

    test: str
    series: str
    device: str
    source: str | None
    destination: str | None
    size_bytes: int
    bytes_per_s: float | None
    best_bytes_per_s: float | None
    seconds: float | None
    best_seconds: float | None
    spread: float | None
    counts: str
    verified: bool
    threads: int
    cpus: tuple[int, ...]
    passes: int
    disturbed_passes: int
    kernel: str
    fits_in: str | None
    huge_page_share: Maybe[float]
    page_nodes: Maybe[tuple[int, ...]]
    notes: tuple[str, ...] = ()


class Checkup(Struct, frozen=True):
    """The map, a short measurement and the findings. `unmeasured` says why host memory has no results.

    `copies` are those to and from each GPU. `memory_peak_bytes_per_s` is what the filled channels can carry.
    """

    node: Node
    results: tuple[Measurement, ...]
    findings: tuple[Finding, ...]
    unmeasured: str | None = None
    copies: DeviceRun = DeviceRun()
    memory_peak_bytes_per_s: Maybe[float] = UNSET


class Difference(Struct, frozen=True):
    """One change, on all the things that it happened to. They bear their names in the first node."""

    subjects: tuple[str, ...]
    what: str
    before: str
    after: str
    message: str


class Comparison(Struct, frozen=True):
    """What differs between two nodes, and the facts that only one of them knows."""

    differences: tuple[Difference, ...]
    not_compared: tuple[Gap, ...]
