"""Pure rules over a node and its measurements."""

from collections.abc import Callable, Iterable, Sequence

from hopmap.diagnosis import devices, links, memory
from hopmap.diagnosis.findings import Case, fold
from hopmap.model.node import Node
from hopmap.model.results import Finding, Measurement, Outcome
from hopmap.routing.router import Router

RULES: dict[str, Callable[[Router], Iterable[Case]]] = {
    "device-lost": devices.check_lost,
    "pcie-width": links.check_width,
    "pcie-speed": links.check_speed,
    "locality": devices.check_locality,
}


def diagnose(node: Node, results: Sequence[Measurement] | None = None) -> tuple[Finding, ...]:
    """Return at least one finding for every rule, worst first."""
    router = Router(node)
    findings = [finding for rule, check in RULES.items() for finding in fold(rule, check(router))]
    if results:
        findings += fold("data-verified", memory.check_verified(results))
    order = list(Outcome)
    return tuple(sorted(findings, key=lambda finding: order.index(finding.outcome)))
