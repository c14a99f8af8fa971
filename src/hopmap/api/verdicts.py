"""Judging a node."""

from collections.abc import Callable

from hopmap.diagnosis import diagnose
from hopmap.errors import InputError, UnavailableError
from hopmap.model.node import Node
from hopmap.model.results import Checkup, Finding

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
    from hopmap.benchmarks import memory
    from hopmap.benchmarks.host import Host

    host = Host(node)
    try:
        results = memory.run(host, memory.quick_plan(host), _PASSES, progress)
    except UnavailableError as error:
        return Checkup(node, (), diagnose(node), str(error))
    except InputError:  # the size, which is half of what is free, is too small to measure
        return Checkup(node, (), diagnose(node), "there is too little free memory")
    return Checkup(node, results, diagnose(node, results))
