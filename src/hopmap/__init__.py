"""Which way data moves on a Linux CPU+GPU node, how fast it should be, how fast it is, and why not.

    node = hopmap.load()                      # or hopmap.load("node.xml")
    route = hopmap.path(node, "gpu0", "gpu3")

The names in `__all__` are the public interface; the modules below this one are not. Each name is
imported on first use, so that importing hopmap costs nothing.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False  # importing typing would double the start-up of a rank
if TYPE_CHECKING:
    from hopmap.api.auditing import audit
    from hopmap.api.bench import bench_latency, bench_memory
    from hopmap.api.device_bench import bench_buffer, bench_copy, bench_devices, bench_pattern
    from hopmap.api.identity import gpus
    from hopmap.api.mapping import load
    from hopmap.api.mpi_bench import bench_mpi
    from hopmap.api.paths import path
    from hopmap.api.placing import place
    from hopmap.api.pmus import encode_event, explain_stat, list_pmus, stat, which_pmu
    from hopmap.api.snapshots import diff, snapshot
    from hopmap.api.surveying import survey, survey_nodes
    from hopmap.api.units import run_on_units, unit_header, units
    from hopmap.api.verdicts import check, doctor
    from hopmap.api.watching import watch
    from hopmap.errors import HopmapError, InputError, UnavailableError
    from hopmap.model.device_results import DeviceMeasurement, DeviceRun
    from hopmap.model.fleet import Survey
    from hopmap.model.job import Audit
    from hopmap.model.mpi_results import MpiRun
    from hopmap.model.node import Node
    from hopmap.model.plan import Plan
    from hopmap.model.pmu import Coverage, Encoding, PmuList, Stat
    from hopmap.model.results import Checkup, Comparison, Finding, Measurement, Route
    from hopmap.model.traffic import Sample
    from hopmap.model.unit_results import UnitRun
    from hopmap.model.units import Unit, decode_unit
    from hopmap.model.unknown import Unknown
    from hopmap.model.visibility import Visibility

__all__ = [
    "Audit",
    "Checkup",
    "Comparison",
    "Coverage",
    "DeviceMeasurement",
    "DeviceRun",
    "Encoding",
    "Finding",
    "HopmapError",
    "InputError",
    "Measurement",
    "MpiRun",
    "Node",
    "Plan",
    "PmuList",
    "Route",
    "Sample",
    "Stat",
    "Survey",
    "UnavailableError",
    "Unit",
    "UnitRun",
    "Unknown",
    "Visibility",
    "audit",
    "bench_buffer",
    "bench_copy",
    "bench_devices",
    "bench_latency",
    "bench_memory",
    "bench_mpi",
    "bench_pattern",
    "check",
    "decode_unit",
    "diff",
    "doctor",
    "encode_event",
    "explain_stat",
    "gpus",
    "list_pmus",
    "load",
    "path",
    "place",
    "run_on_units",
    "snapshot",
    "stat",
    "survey",
    "survey_nodes",
    "unit_header",
    "units",
    "watch",
    "which_pmu",
]

_HOMES = {
    "api.bench": ("bench_latency", "bench_memory"),
    "api.device_bench": ("bench_buffer", "bench_copy", "bench_devices", "bench_pattern"),
    "model.device_results": ("DeviceMeasurement", "DeviceRun"),
    "api.units": ("run_on_units", "unit_header", "units"),
    "model.unit_results": ("UnitRun",),
    "model.units": ("Unit", "decode_unit"),
    "api.identity": ("gpus",),
    "api.snapshots": ("diff", "snapshot"),
    "model.visibility": ("Visibility",),
    "api.placing": ("place",),
    "api.auditing": ("audit",),
    "model.job": ("Audit",),
    "model.plan": ("Plan",),
    "api.mapping": ("load",),
    "api.paths": ("path",),
    "api.verdicts": ("check", "doctor"),
    "api.watching": ("watch",),
    "model.traffic": ("Sample",),
    "api.pmus": ("encode_event", "explain_stat", "list_pmus", "stat", "which_pmu"),
    "model.pmu": ("Coverage", "Encoding", "PmuList", "Stat"),
    "api.surveying": ("survey", "survey_nodes"),
    "model.fleet": ("Survey",),
    "api.mpi_bench": ("bench_mpi",),
    "model.mpi_results": ("MpiRun",),
    "errors": ("HopmapError", "InputError", "UnavailableError"),
    "model.node": ("Node",),
    "model.results": ("Checkup", "Comparison", "Finding", "Measurement", "Route"),
    "model.unknown": ("Unknown",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(__import__(f"hopmap.{module}", fromlist=[name]), name)
            return globals()[name]
    raise AttributeError(f"module 'hopmap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
