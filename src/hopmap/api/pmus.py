"""PMUs: what a machine has, which one sees what, and what they count while a command runs."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from hopmap import loading
from hopmap.counters.pmu import event_syntax
from hopmap.counters.pmu.host import Host, chip_named
from hopmap.counters.pmu.tables import MASKS
from hopmap.discovery import discover
from hopmap.discovery.reader import Reader
from hopmap.errors import InputError, UnavailableError
from hopmap.model.node import Node
from hopmap.model.pmu import Coverage, Encoding, PmuList, Stat
from hopmap.model.unknown import Gap, Unknown
from hopmap.source.deadline import with_deadline
from hopmap.source.interface import Source
from hopmap.source.snapshot import Replay, Snapshot

_Filters = Mapping[str, int | str]


@contextmanager
def _host(source: loading.Input, chip: str | None, gaps: list[Gap] | None = None) -> Iterator[Host]:
    opened = loading.open_input(source)
    # An XML file describes no PMU, which is what an empty snapshot says too.
    raw = (
        opened if isinstance(opened, Source) else Replay(Snapshot(files={}, folders={}, links={}, devices={}))
    )
    with closing(raw):
        yield Host(
            Reader(raw, gaps),
            lambda: opened if isinstance(opened, Node) else with_deadline(raw, discover),
            chip,
        )


def _masks(filters: _Filters | None) -> dict[str, int]:
    masks = {}
    for name, value in (filters or {}).items():
        if name not in MASKS:
            raise InputError(f"there is no filter {name!r}: choose from {', '.join(MASKS)}")
        masks[name] = event_syntax.parse_filter(value) if isinstance(value, str) else value
        if masks[name] <= 0:
            raise InputError(f"the {name} filter selects nothing: set a bit, or leave it out for all")
    return masks


def list_pmus(source: loading.Input = None, *, chip: str | None = None) -> PmuList:
    """Describe every PMU of the live machine, or of a `source` as for `load`. Raises InputError."""
    gaps: list[Gap] = []
    with _host(source, chip, gaps) as host:
        if isinstance(host.listing, Unknown):
            gaps.append(Gap("PMUs", host.listing))
        pmus = tuple(map(host.pmu, host.names))
        return PmuList(host.chip, pmus, host.reader.source.origin.synthetic, tuple(gaps))


def encode_event(
    event: str, source: loading.Input = None, *, chip: str | None = None, filters: _Filters | None = None
) -> tuple[Encoding, ...]:
    """Encode an event in perf's syntax, once for each PMU that its name stands for.

    `filters` maps port, rem_socket or root_port to a mask, or to a list such as "0,1". With `chip`, a PMU that
    the machine lacks is encoded from hopmap's tables. Raises InputError or UnavailableError.
    """
    with _host(source, chip) as host:
        return tuple(e for one in event_syntax.split_events(event) for e in host.encode(one, _masks(filters)))


def which_pmu(
    source: loading.Input = None,
    *,
    initiator: str | None = None,
    destination: str | None = None,
    kind: str | None = None,
    socket: int | None = None,
    chip: str | None = None,
    filters: _Filters | None = None,
) -> Coverage:
    """Tell which PMU of a socket sees which traffic. What is left out matches everything.

    `source` is the machine, as for `load`; the traffic goes from `initiator` to `destination`. Raises InputError,
    or UnavailableError if the machine has no PMU that is known to see traffic.
    """
    from hopmap.counters.pmu.coverage import coverage

    words = [text.lower() if text else None for text in (initiator, destination, kind)]
    with _host(source, chip) as host:
        return coverage(host, words[0], words[1], words[2], socket, _masks(filters))


def stat(
    command: Sequence[str],
    *,
    events: Sequence[str] = (),
    interval_s: float = 0.1,
    chip: str | None = None,
    filters: _Filters | None = None,
    environment: Mapping[str, str] | None = None,
    stdout: int = 1,
) -> Stat:
    """Run a command, and count `events` or else the machine's traffic.

    `environment` replaces this process's as the command's, and `stdout` is the descriptor that it writes to.
    A counter that cannot be opened is unknown, and the command runs all the same. Raises InputError for a wrong
    argument, UnavailableError for a PMU that is not here, and OSError if the command cannot be started.
    """
    from hopmap.counters.stat.command import run
    from hopmap.counters.stat.live import measure

    if isinstance(command, str) or not command or not command[0]:
        raise InputError("give the command as a list of words, the first of which names a program")
    if not (math.isfinite(interval_s) and 0.001 <= interval_s <= 86400):
        raise InputError("the interval must be between 0.001 and 86400 seconds")
    if os.environ.get("HOPMAP_INPUT"):
        raise UnavailableError("stat counts on this machine, not on a saved one: unset HOPMAP_INPUT")
    variables = os.environ if environment is None else environment
    with _host(None, chip) as host:
        return measure(
            host, command, [events] if isinstance(events, str) else events, _masks(filters),
            lambda tick: run(command, variables, stdout, interval_s, tick),
        )  # fmt: skip


def explain_stat(
    path: str | os.PathLike[str], source: loading.Input = None, *, chip: str | None = None
) -> tuple[Stat, ...]:
    """Explain each run in a file of `perf stat` output; `-` is standard input.

    `source` is the machine that it came from, which gives names and ceilings. The live one is not assumed.
    Raises InputError.
    """
    from hopmap.counters.stat.saved import explain
    from hopmap.loading.perf_log import read_perf_log

    log = read_perf_log(os.fspath(path))
    if source is None and not os.environ.get("HOPMAP_INPUT"):
        return explain(log, chip_named(chip), None)
    with _host(source, chip) as host:
        return explain(log, host.chip, host.node)
