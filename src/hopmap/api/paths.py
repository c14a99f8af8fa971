"""Explaining a path."""

import math

from msgspec.structs import replace

from hopmap.diagnosis.measured import judge
from hopmap.errors import InputError
from hopmap.model.node import Node
from hopmap.model.results import Route
from hopmap.model.wording import parse_rate
from hopmap.routing.endpoints import find
from hopmap.routing.route import build_route
from hopmap.routing.router import Router


def path(node: Node, source: str, destination: str, *, measured: float | str | None = None) -> Route:
    """Return the way that data takes, its ceiling, and what healthy hardware reaches.

    The ends are `numa0`, `cpu5`, `gpu1`, `gpu1.2`, a NIC's name or a PCI address. `measured` is a rate
    to judge, in bytes per second or with a unit ("11 GB/s"). Raises InputError.
    """
    route = build_route(Router(node), find(node, source), find(node, destination))
    if measured is None:
        return route
    rate = parse_rate(measured) if isinstance(measured, str) else float(measured)
    if not (math.isfinite(rate) and rate > 0):
        raise InputError(f"a measured rate must be finite and above zero, not {measured}")
    return replace(route, measured_bytes_per_s=rate, verdict=judge(node, route, rate))
