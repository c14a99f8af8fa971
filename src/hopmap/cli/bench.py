"""`hopmap bench`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

import hopmap
from hopmap.cli import options, output
from hopmap.model.cpusets import parse_list
from hopmap.model.results import Measurement
from hopmap.report.bench_text import bench_lines
from hopmap.report.results_json import bench_document


def _node_index(text: str) -> int:
    number = text.lower().removeprefix("numa")
    if not (number.isascii() and number.isdecimal()):
        raise ValueError(f"{text!r} is not a NUMA node such as numa0.")
    return int(number)


def _host_options(function: Callable[..., int]) -> Callable[..., int]:
    for option in (
        options.json_option,
        click.option("-i", "--input", "source", hidden=True),  # accepted, to be refused with a reason
        click.option(
            "--passes", type=click.IntRange(1, 100_000), metavar="N", help="Timed passes per result."
        ),
        click.option("--matrix", is_flag=True, help="Measure from each node's CPUs to each node's memory."),
        click.option(
            "--memory-node", type=_node_index, metavar="NODE", help="Default: the nearest to each thread."
        ),
        click.option("--cpu-node", type=_node_index, metavar="NODE", help="Use only this NUMA node's CPUs."),
    ):
        function = option(function)
    return function


def _run(
    measure: Callable[..., Sequence[Measurement]], source: str | None, as_json: bool, **given: Any
) -> int:
    node = hopmap.load(source)
    with output.progress() as progress:
        results = measure(
            node, progress=progress, **{key: value for key, value in given.items() if value is not None}
        )
    if as_json:
        output.print_json(bench_document(results))
    else:
        output.print_lines(bench_lines(results)[1:])
    return int(not all(result.verified for result in results))


@click.group("bench")
def command() -> None:
    """Measure how fast this machine really is.

    Every result is verified. Wrong data prints no rate and gives exit status 1.
    """


@command.command()
@click.option(
    "--test", "tests", multiple=True, metavar="NAME", help="read, write, copy or triad; may be repeated."
)
@click.option(
    "--threads", type=parse_list, metavar="N", help="One count or several: 8, or 1,2,4. Default: 1, 2, 4..."
)
@click.option(
    "--size", metavar="SIZE", help="All arrays together, such as 1GB. Default: far beyond the caches."
)
@click.option("--sweep", is_flag=True, help="Measure each size up to --size, which shows the cache levels.")
@_host_options
def memory(tests: tuple[str, ...], threads: frozenset[int] | None, **given: Any) -> int:
    """Measure host memory bandwidth.

    With no option: by thread count, between NUMA nodes and by size. Threads are pinned inside this
    process's affinity mask, one to a core while cores last.
    """
    names = list(dict.fromkeys(name.strip().lower() for test in tests for name in test.split(",")))
    return _run(hopmap.bench_memory, tests=names, threads=sorted(threads or ()), **given)


@command.command()
@click.option("--test", type=click.Choice(["latency"], case_sensitive=False), expose_value=False, hidden=True)
@click.option("--size", metavar="SIZE", help="One working set, such as 1MiB. Default: 4 KiB out to memory.")
@_host_options
def latency(**given: Any) -> int:
    """Measure load latency, from the first cache out to memory."""
    return _run(hopmap.bench_latency, **given)
