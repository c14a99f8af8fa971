"""Device results as text: tables, heat maps, and the explanations below them."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from hopmap.model import wording
from hopmap.model.device_results import BenchDevice, Change, DeviceMeasurement, DeviceRun, Figure
from hopmap.model.tasks import BUFFER_GROUPS, COPY_TESTS, HOST_COPIES, PATTERN_TESTS
from hopmap.model.unknown import Gap, Unknown, known
from hopmap.report.text import heading, table, wrap

_Key = TypeVar("_Key")
_SHADES = " .:=*#"
_COUNTS = {
    "payload": "payload: each byte once, in one direction",
    "traffic": "traffic: all bytes read and written",
}
_MATRICES = {
    "host-to-device": "Host to device",
    "device-to-host": "Device to host",
    "peer": "Device to device",
    "peer-both-ways": "Device to device with both directions at once, each",
    "latency": "Time of one small copy",
}


def _grouped(
    results: Iterable[DeviceMeasurement], key: Callable[[DeviceMeasurement], _Key]
) -> dict[_Key, list[DeviceMeasurement]]:
    groups: dict[_Key, list[DeviceMeasurement]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def _time(seconds: float) -> str:
    scale, unit = (1e9, "ns") if seconds < 1e-6 else (1e6, "us") if seconds < 1e-3 else (1e3, "ms")
    return f"{seconds * scale:.{1 if seconds * scale < 10 else 0}f} {unit}"


def _gb(rate: float | None) -> str:
    return "" if rate is None else f"{rate / 1e9:.{1 if rate >= 1e10 else 2 if rate >= 1e8 else 4}f}"


def _value(result: DeviceMeasurement | Figure) -> str:
    if result.seconds is None:
        return "WRONG DATA"
    return _gb(result.bytes_per_s) or ("zero-copy, " * result.zero_copy + _time(result.seconds))


def _how(result: DeviceMeasurement | Figure) -> str:
    return ", ".join(filter(None, (result.buffer, result.host_memory, result.engine)))


def _healthy(result: DeviceMeasurement) -> str:
    expected = known(result.expected_bytes_per_s)
    return f"{_gb(expected[0])}-{_gb(expected[1])}" if expected else ""


def _title(device: BenchDevice) -> str:
    return f"{device.id}{f' ({device.gpu})' if known(device.gpu) else ''}, {device.runtime.name}"


def _full_columns(rows: list[list[str]], right: Iterable[int]) -> list[str]:
    """Lay out a table without the columns that have nothing below their heading."""
    kept = [n for n in range(len(rows[0])) if any(row[n] for row in rows[1:])]
    return table([[row[n] for n in kept] for row in rows], right=[kept.index(n) for n in right if n in kept])


class _Writer:
    """Numbers each explanation when a table first refers to it."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[str, str], int] = {}

    def marks(self, result: DeviceMeasurement) -> str:
        staged = any(
            e.cause == "staged" for e in result.explanations
        )  # its notes would repeat that for each pair
        keys = [(e.cause, e.message) for e in result.explanations] + [
            ("note", note) for note in result.notes if not staged
        ]
        return "".join(f"[{self.numbers.setdefault(key, len(self.numbers) + 1)}]" for key in keys)

    def rows(self, results: Sequence[DeviceMeasurement]) -> list[str]:
        lines = [["test", "from", "to", "how", "size", "median", "best", "ceiling", "healthy", "counts", ""]]
        for r in results:
            rated = r.bytes_per_s is not None
            lines.append([
                r.test, r.source or "", r.destination or "", _how(r).removesuffix("copy-engine").rstrip(", "),
                wording.size(r.size_bytes) if r.size_bytes else "", _value(r), _gb(r.best_bytes_per_s),
                _gb(known(r.ceiling_bytes_per_s)), _healthy(r), r.counts * rated, self.marks(r),
            ])  # fmt: skip
        return _full_columns(lines, range(4, 9))

    def buffers(self, results: Sequence[DeviceMeasurement]) -> list[str]:
        """Put the kinds of buffer side by side."""
        kinds = list(_grouped(results, lambda r: r.buffer or ""))
        rows = [["test", "counts", *(cell for kind in kinds for cell in (kind, ""))]]
        limits = []
        for test, group in _grouped(results, lambda r: r.test).items():
            by_kind = [next((r for r in group if r.buffer == kind), None) for kind in kinds]
            rows.append(
                [
                    test,
                    group[0].counts,
                    *(c for r in by_kind for c in ((_value(r), self.marks(r)) if r else ("-", ""))),
                ]
            )
            if any(r.layout and r.verified for r in group):
                for label, cell in (
                    ("  layout", lambda r: r.layout),
                    ("  other layout", lambda r: _gb(r.other_layout_bytes_per_s)),
                ):
                    rows.append([label, "", *(c for r in by_kind for c in (cell(r) or "" if r else "", ""))])
            limits += [
                f"  {test} on {r.buffer}: ceiling {wording.rate(top)}"
                + (f", healthy {_healthy(r)}" if _healthy(r) else "")
                for r in group
                if (top := known(r.ceiling_bytes_per_s))
            ]
        right = range(2, len(rows[0]), 2)
        return (
            table(
                [[f" {c}" if n in right or n == 1 else c for n, c in enumerate(row)] for row in rows],
                right,
                gap=1,
            )
            + limits
        )

    def heat_map(self, results: Sequence[DeviceMeasurement]) -> list[str]:
        """Shade each cell by its share of the best one, in characters that need no colour."""
        speeds = {id(r): r.bytes_per_s or (1 / r.seconds if r.seconds else 0) for r in results}
        top = max(speeds.values()) or 1
        cells = {
            (
                r.source or "?",
                r.destination or "?",
            ): f"{_value(r)} {_SHADES[round(5 * speeds[id(r)] / top)] * 2}"
            for r in results
        }
        sources, targets = (
            sorted({key[n] for key in cells}, key=lambda name: (len(name), name)) for n in (0, 1)
        )
        if set(sources) & set(targets):  # peers: a GPU whose copies all failed keeps its row
            sources = targets = sorted({*sources, *targets}, key=lambda name: (len(name), name))
        rows = [["from \\ to", *(f"{target}   " for target in targets)]]
        rows += [[source, *(cells.get((source, target), "-   ") for target in targets)] for source in sources]
        lines = table(rows, right=range(1, len(targets) + 1))
        for (top_rate, healthy, marks), group in _grouped(
            results, lambda r: (known(r.ceiling_bytes_per_s), _healthy(r), self.marks(r))
        ).items():
            facts = ", ".join(
                filter(
                    None,
                    (f"ceiling {_gb(top_rate)}" if top_rate else "", healthy and f"healthy {healthy}", marks),
                )
            )
            pairs = [f"{r.source}>{r.destination}" for r in group]
            if facts:
                lines += wrap(
                    f"{facts}: {'all' if len(group) == len(results) else ' '.join(pairs)}", "  ", "    "
                )
        return lines


def _tables(run: DeviceRun, writer: _Writer) -> list[str]:
    lines: list[str] = []
    mapped: set[int] = set()
    copies = [r for r in run.results if r.test in _MATRICES and r.series != "sweep"]
    for (test, how), group in _grouped(copies, lambda r: (r.test, _how(r))).items():
        pairs = {(r.source, r.destination) for r in group}
        if len(pairs) == len(group) and all(len({pair[n] for pair in pairs}) > 1 for n in (0, 1)):
            unit = "" if test == "latency" else f" in GB/s of payload, {wording.size(group[0].size_bytes)}"
            lines += heading(
                f"{_MATRICES[test]}{unit}{f' ({how})' * bool(how)}; darker is faster"
            ) + writer.heat_map(group)
            mapped.update(map(id, group))
    for device in run.devices:
        own = [r for r in run.results if r.device == device.id and id(r) not in mapped]
        if plain := [r for r in own if not r.buffer]:
            what = "Host baseline" if plain[0].benchmark == "buffer" else _title(device)
            lines += heading(f"{what}: rates in GB/s") + writer.rows(plain)
        if kinds := [r for r in own if r.buffer]:
            size = wording.size(max(r.size_bytes for r in kinds))
            lines += heading(f"{_title(device)}: buffers of {size}, median rates in GB/s") + writer.buffers(
                kinds
            )
    return lines


def _gap_lines(gaps: Iterable[Gap], opening: str) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for gap in gaps:
        subjects.setdefault(gap.unknown.reason, []).append(gap.subject)
    return [
        line
        for reason, names in subjects.items()
        for line in wrap(
            f"{opening}{'; '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}: {reason}",
            "  ",
            "    ",
        )
    ]


def run_lines(run: DeviceRun, log: bool = False) -> list[str]:
    if not run.results:
        return []
    writer = _Writer()
    lines = [*_tables(run, writer), ""]
    for (cause, message), number in writer.numbers.items():
        lines += wrap(f"{cause}: {message}", f"  [{number}] ")
    rated = [r for r in run.results if r.bytes_per_s]
    lines += [f"  {_COUNTS[counts].capitalize()}." for counts in dict.fromkeys(r.counts for r in rated)]
    if any(r.test in HOST_COPIES[2:] for r in rated):
        lines.append("  Both ways at once: the rate is that of each direction.")
    unknown = [
        Gap(r.device, r.ceiling_bytes_per_s) for r in rated if isinstance(r.ceiling_bytes_per_s, Unknown)
    ]
    lines += _gap_lines(
        dict.fromkeys(gap for gap in unknown if gap.unknown.where != "hopmap bench"), "No ceiling for "
    )
    lines += _gap_lines(run.skipped, "Not measured: ")
    if log:
        lines += heading("Every pass")
        for r in run.results:
            what = " ".join(
                filter(
                    None, (r.device, r.test, r.source, r.destination, _how(r), r.kernel and f"({r.kernel})")
                )
            )
            times = ", ".join(f"{seconds * 1e6:.2f}" for seconds in r.pass_seconds)
            lines += wrap(
                f"{what}, {r.size_bytes} bytes: {f'{times} us' if times else 'wrong data'}", "  ", "    "
            )
    return lines


def _obstacles(device: BenchDevice, run: DeviceRun) -> Iterable[str]:
    facts = device.runtime
    if facts.problem:
        yield f"any test: {facts.problem}"
    elif facts.backend == "opencl":
        yield "peer copies, --engine kernel: OpenCL has neither; use CUDA or HIP"
        if not facts.svm:
            yield "--buffer svm: the device has no shared virtual memory"
    else:
        yield "bench buffer: it measures OpenCL's buffers"
        if sum(other.runtime.backend == facts.backend for other in run.devices) < 2:
            yield "peer copies: they need a second device"


def list_lines(run: DeviceRun) -> list[str]:
    tests = {
        "memory": ("read", "write", "copy", "triad"),
        "latency": ("latency",),
        "buffer": [test for group in BUFFER_GROUPS.values() for test in group],
        "pattern": PATTERN_TESTS,
        "copy": COPY_TESTS,
    }
    lines = heading("Tests")[1:] + [
        line for name, own in tests.items() for line in wrap(", ".join(own), f"  {name:9}")
    ]
    for device in run.devices:
        facts = device.runtime
        sizes = {
            "memory": facts.memory_bytes,
            "largest buffer": facts.max_buffer_bytes,
            "cache": facts.cache_bytes,
        }
        shown = {
            "type": facts.kind,
            "PCI address": facts.address or facts.short_address,
            "not in the map": device.gpu.reason if isinstance(device.gpu, Unknown) else None,
            "UUID": facts.uuid,
            "compute units": facts.compute_units,
            **{name: size and wording.size(size) for name, size in sizes.items()},
            "shares host memory": {True: "yes", False: "no"}.get(facts.unified_memory)
            if facts.unified_memory is not None
            else None,
            "reaches": ", ".join(f"{facts.backend}{peer}" for peer in facts.peers),
            **facts.facts,
        }
        rows = [[name, str(value)] for name, value in shown.items() if value]
        lines += heading(_title(device)) + table(
            rows + [["cannot run", text] for text in _obstacles(device, run)]
        )
    return lines + (heading("Runtimes without devices") + _gap_lines(run.skipped, "") if run.skipped else [])


def change_lines(changes: Sequence[Change], name: str, total: int, saved: int) -> list[str]:
    rows = [["test", "device", "from", "to", "how", "threads", "size", "before", "now", "speed", ""]]
    for change in changes:
        r = change.after
        rows.append([
            r.test, r.device, r.source or "", r.destination or "", _how(r), str(r.threads or ""),
            wording.size(r.size_bytes), _value(change.before), _value(r),
            f"{change.speedup - 1:+.0%}" if change.speedup else "", change.verdict,
        ])  # fmt: skip
    lines = heading(f"Against {name}, rates in GB/s") + (_full_columns(rows, range(5, 10)) if changes else [])
    if total > len(changes):
        lines += wrap(
            f"{total - len(changes)} of {total} results have no twin there: the same test, device, size and options."
        )
    if saved > len(changes):
        lines += wrap(f"{saved - len(changes)} of the {saved} saved results were not measured now.")
    return lines
