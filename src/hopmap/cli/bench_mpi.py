"""`hopmap bench mpi`. Every rank runs it, rank 0 speaks, and all end with the same status."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
import msgspec

from hopmap.cli import options, output
from hopmap.cli.bench_output import common_options, names
from hopmap.comparison.runs import compare
from hopmap.errors import HopmapError, InputError
from hopmap.loading.runs import read_run
from hopmap.model.device_results import Figure
from hopmap.model.mpi_results import MpiRun
from hopmap.report.changes_text import change_lines
from hopmap.report.document import encode
from hopmap.report.mpi_json import mpi_document
from hopmap.report.mpi_text import mpi_lines
from hopmap.report.results_csv import results_csv

if TYPE_CHECKING:
    from hopmap.native.mpi.world import World

_LINGER_S = 2
_START_DEADLINES = 10


@contextlib.contextmanager
def _before_mpi() -> Iterator[None]:
    """Leave an error to the launcher's rank 0, and give it time: a launcher kills all ranks when one fails."""
    try:
        yield
    except (HopmapError, click.UsageError) as error:
        from hopmap.benchmarks.mpi_launch import launch

        if not launch().rank:
            raise
        time.sleep(_LINGER_S)
        raise click.exceptions.Exit(getattr(error, "exit_status", 2)) from None


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _before_mpi():
            return super().parse_args(ctx, args)


def _join() -> "World":
    from hopmap.benchmarks.mpi_launch import join
    from hopmap.native.child import deadline_s
    from hopmap.native.mpi.world import DEADLINE_S

    with _before_mpi():
        # MPI_Init waits for ever for a rank that never calls it, and only a signal can end that.
        signal.setitimer(signal.ITIMER_REAL, _START_DEADLINES * deadline_s(DEADLINE_S))
        try:
            return join()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


class _Report:
    """Rank 0's files and output."""

    def __init__(self, as_json: bool, save: str | None, against: str | None) -> None:
        self._as_json, self._save, self._against = as_json, save, against
        self._saved: list[Figure] = []

    def check(self, source: str | None) -> None:
        if source or os.environ.get("HOPMAP_INPUT"):
            raise InputError("a benchmark measures this job, not a saved node: drop -i and HOPMAP_INPUT")
        if self._against is not None:
            self._saved = read_run(self._against)
        path = self._save
        if path is not None and (
            path in ("", "-") or os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or ".")
        ):
            raise InputError(f"cannot save to {path!r}: name a file in a folder that exists on rank 0's node")

    def deliver(self, run: MpiRun) -> None:
        document, lines = mpi_document(run), mpi_lines(run)
        as_csv = (self._save or "").lower().endswith(".csv")
        data = results_csv(document["results"]) if as_csv else encode(document, indent=2)
        if self._against is not None:
            changes = compare(self._saved, msgspec.convert(document["results"], list[Figure]))
            document["changes"] = msgspec.to_builtins(changes)
            lines += change_lines(changes, self._against, len(run.results), len(self._saved))
        try:
            output.write(output.json_bytes(document) if self._as_json else output.rendered(lines))
        finally:
            if self._save:
                output.save(self._save, data, None)


@click.command(
    cls=_Command,
    epilog=options.examples("srun -N4 hopmap bench mpi", "mpirun -np 8 hopmap bench mpi --test bandwidth"),
)
@click.option("--test", "tests", multiple=True, metavar="NAME", help="latency or bandwidth. Default: both.")
@click.option(
    "--buffer",
    "buffers",
    multiple=True,
    metavar="KIND",
    help="host, device or staged. Default: all that can run.",
)
@click.option(
    "--size", metavar="SIZE", help="One message. Default: 16 MiB for bandwidth, 8 bytes for latency."
)
@common_options
def mpi(
    tests: tuple[str, ...], buffers: tuple[str, ...], source: str | None, as_json: bool, save: str | None,
    against: str | None, **given: Any,
) -> int:  # fmt: skip
    """Measure MPI between ranks, and find a slow node.

    Start it with the site's launcher. It needs the extra "mpi".
    With GPUs it also tells whether GPU-aware MPI is on, and what that gains.
    """
    from hopmap.api.mpi_bench import bench_mpi
    from hopmap.native.mpi.world import BrokenJobError

    world, report = _join(), _Report(as_json, save, against)
    first = world.rank == 0
    try:
        with world.together():
            world.each(lambda: report.check(source) if first else None)
        with output.progress() if first else contextlib.nullcontext() as progress:
            chosen = {key: value for key, value in given.items() if value is not None}
            run = bench_mpi(tests=names(tests), buffers=names(buffers), progress=progress, **chosen)
        with world.together():
            world.each(lambda: report.deliver(run) if first else None)
    except HopmapError as error:
        if first or isinstance(error, BrokenJobError):
            raise
        return error.exit_status  # MPI_Finalize then waits until rank 0 has printed
    return int(not all(result.verified for result in run.results))
