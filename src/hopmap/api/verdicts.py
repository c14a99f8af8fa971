"""Judging a node."""

from collections.abc import Callable

from hopmap.diagnosis import diagnose
from hopmap.errors import InputError, UnavailableError
from hopmap.model.node import Node
from hopmap.model.results import Checkup, Finding, Measurement

_PASSES = 9


def doctor(node: Node) -> tuple[Finding, ...]:
    """Return at least one finding for every rule, worst first. Nothing is measured or changed."""
    return diagnose(node)


def check(
    node: Node, *, measure: bool = True, progress: Callable[[int, int, str], None] | None = None
) -> Checkup:
    """Measure a node briefly, if it is this machine and can be measured, and judge it."""
    if node.origin.format != "live":
        return Checkup(node, (), diagnose(node), "the input is a saved node, not this machine")
    if not measure:
        return Checkup(node, (), diagnose(node), "measuring was turned off")
    from hopmap.benchmarks import loaded_links, memory
    from hopmap.benchmarks.host import Host
    from hopmap.diagnosis.explanations import explain

    host = Host(node)
    results: tuple[Measurement, ...] = ()
    unmeasured = None
    try:
        results = memory.run(host, memory.quick_plan(host), _PASSES, progress)
    except UnavailableError as error:
        unmeasured = str(error)
    except InputError:  # the size, which is half of what is free, is too small to measure
        unmeasured = "there is too little free memory"
    copies, loaded = loaded_links.measure(host, progress)
    copies = explain(loaded, copies)
    return Checkup(node, results, diagnose(loaded, results, copies), unmeasured, copies)
