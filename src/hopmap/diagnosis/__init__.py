"""Pure rules over a node and its measurements."""

from collections.abc import Callable, Iterable, Sequence

from hopmap.diagnosis import devices, links, memory
from hopmap.diagnosis.findings import Case, fold
from hopmap.model.device_results import DeviceRun
from hopmap.model.node import Node
from hopmap.model.results import Finding, Measurement, Outcome
from hopmap.routing.router import Router

RULES: dict[str, Callable[[Router], Iterable[Case]]] = {
    "device-lost": devices.check_lost,
    "pcie-width": links.check_width,
    "pcie-speed": links.check_speed,
    "locality": devices.check_locality,
}


def diagnose(
    node: Node, results: Sequence[Measurement] = (), run: DeviceRun | None = None
) -> tuple[Finding, ...]:
    """Return at least one finding for every rule, worst first."""
    router = Router(node)
    findings = [finding for rule, check in RULES.items() for finding in fold(rule, check(router))]
    verified = list(memory.check_verified(results))
    if run is not None:
        from hopmap.diagnosis import copies

        verified += copies.check_verified(run)
        findings += fold("measured-rate", copies.check_rates(router, run))
    findings += fold("data-verified", verified)
    order = list(Outcome)
    return tuple(sorted(findings, key=lambda finding: order.index(finding.outcome)))
