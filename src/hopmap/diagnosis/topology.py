"""Rules about the shape of the PCI tree, and about the way from a GPU to the network."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from hopmap.diagnosis.findings import Case, not_checked, without_devices
from hopmap.diagnosis.platform import is_guest, limits, setting, working
from hopmap.model import wording
from hopmap.model.node import Nic, Node
from hopmap.model.pcie import ancestry
from hopmap.model.results import Outcome
from hopmap.model.unknown import Unknown, Why, known
from hopmap.routing.router import Router

_ENOUGH_BYTES = 1 << 30  # NCCL's advice for containers
_DMA_BUF_KERNEL = (5, 12)


def check_uplinks(router: Router) -> Iterator[Case]:
    """Note an uplink that its GPUs, or its NICs, can overfill. A GPU and a NIC share one so as to bypass it."""
    node = router.node
    yield from without_devices(node, "on PCIe")
    own = {gpu.id: known(links[0].ceiling) for gpu in node.gpus if (links := router.pcie_links(gpu.address))}
    gpus = {name: rate.bytes_per_s if rate else None for name, rate in own.items()}
    nics = {nic.id: nic.bytes_per_s for nic in node.nics if nic.fabric}
    least: dict[str, float] = {}
    for link in sorted(node.links, key=lambda link: -len(router.users(link))):  # nearest the CPU first
        for rates, noun in ((gpus, "GPU"), (nics, "NIC")) if router.is_switch(link.b) else ():
            users = tuple(user for user in router.users(link) if user in rates)
            ceiling, wanted = known(link.ceiling), sum(rates[user] or 0 for user in users)
            if len(users) < 2:
                continue
            if not ceiling or not all(rates[user] for user in users):
                reason = (
                    link.ceiling if isinstance(link.ceiling, Unknown) else Unknown(Why.UNREPORTED, link.where)
                )
                yield not_checked(node, users, "they share an uplink, but not all rates are known", reason)
                continue
            evidence = (f"{link.where}: {wording.rate(ceiling.bytes_per_s)} for {wording.names(users)}",)
            if least.get(users[0], math.inf) <= ceiling.bytes_per_s / len(users):
                continue
            if wanted > ceiling.bytes_per_s * 1.01:
                least |= dict.fromkeys(users, ceiling.bytes_per_s / len(users))
                each = wording.rate(ceiling.bytes_per_s / len(users))
                message = (
                    f"by design, {len(users)} {noun}s share each uplink: {each} each when all copy at once"
                )
                remedy = "A job that needs only some of them should spread over the switches, as hopmap place does."
                yield Case(Outcome.NOTE, message, users, evidence, remedy)
            else:
                yield Case(Outcome.PASS, "their uplink can carry all of them at once", users, evidence)


def _switches(router: Router, address: str) -> list[str]:
    return [device.address for device in ancestry(router.pci, address) if router.is_switch(device.address)]


def check_virtual(router: Router) -> Iterator[Case]:
    """Flag a guest that is not told which of its GPUs and NICs are neighbours."""
    node = router.node
    subjects, own, folder = (
        tuple(gpu.id for gpu in node.gpus),
        known(limits(node)),
        known(setting(node, "NCCL topology file")),
    )
    if len(node.gpus) < 2:
        return
    below = Counter(
        s for group in (node.gpus, node.nics) for item in group for s in _switches(router, item.address)
    )
    shown = any(below[switch] > 1 for gpu in node.gpus for switch in _switches(router, gpu.address))
    if node.origin.format == "nccl":
        yield Case(Outcome.NOT_APPLICABLE, "the input is itself a topology file")
    elif not is_guest(node):
        # Arm never has a hypervisor flag, so there the other signs must do.
        if isinstance(node.system.virtual, Unknown) and not shown and node.system.architecture != "aarch64":
            yield not_checked(
                node, subjects, "whether this is a virtual machine is unknown", node.system.virtual
            )
    elif shown:
        yield Case(Outcome.PASS, "the guest is shown which devices share a switch", subjects)
    elif (own and own.has_topology_file) or (folder and folder.value == "True"):
        where = folder.where if folder and folder.value == "True" else "NCCL_TOPO_FILE"
        yield Case(Outcome.PASS, "a topology file stands in for the hidden switches", subjects, (where,))
    else:
        rdma = any(nic.rdma or nic.kind == "infiniband" for nic in node.nics)
        message = (
            "virtual topology; distances are unreliable" + ", so NCCL may turn GPUDirect RDMA off" * rdma
        )
        remedy = "Set NCCL_TOPO_FILE to your provider's file, or to one made on the host with hopmap map --format nccl."
        evidence = ("/proc/cpuinfo and the PCI tree: a guest, in which no two devices share a switch",)
        yield Case(Outcome.WARN if rdma else Outcome.NOTE, message, subjects, evidence, remedy)


def _is_down(nic: Nic) -> bool:
    return bool(nic.ports) and all(port.up is False for port in nic.ports)


def _near_adapters(router: Router, nics: list[Nic]) -> Iterator[Case]:
    """Many boards have adapters without a cable, so one that is down matters only among siblings that are up."""
    node, near = router.node, {}
    below: dict[str, list[Nic]] = {}
    for nic in nics:
        for place in (*_switches(router, nic.address), f"numa{known(nic.numa)}"):
            below.setdefault(place, []).append(nic)
    for gpu in working(node):
        places = (*_switches(router, gpu.address), *([] if known(gpu.numa) is None else [f"numa{gpu.numa}"]))
        near[gpu.id] = next((below[place] for place in places if place in below), [])
    served = sum(not all(map(_is_down, own)) for own in near.values())
    for name, own in near.items():
        evidence = tuple(
            f"{port.name} is {'up' if port.up else 'down'}"
            for nic in own
            for port in nic.ports
            if known(port.up) is not None
        )
        if own and all(map(_is_down, own)) and not all(map(_is_down, nics)):
            message = f"its nearest adapter, {wording.names(nic.id for nic in own)}, is down, so its traffic takes a far one"
            outcome = Outcome.WARN if 2 * served > len(near) else Outcome.NOTE
            yield Case(outcome, message, (name,), evidence, "Check that adapter's cable and switch port.")
        elif own and evidence and not all(map(_is_down, own)):
            yield Case(Outcome.PASS, "its nearest adapter is up", (name,), evidence)


def _direct_route(node: Node, subjects: tuple[str, ...]) -> Case:
    module, flavour = setting(node, "nvidia_peermem"), setting(node, "NVIDIA module")
    if not isinstance(module, Unknown):
        return Case(Outcome.PASS, "GPUDirect RDMA has a route", subjects, (str(module),))
    kernel = re.match(r"(\d{1,3})\.(\d{1,3})", known(node.system.kernel) or "")
    if module.why != Why.ABSENT or isinstance(flavour, Unknown) or not kernel:
        reason = flavour if isinstance(flavour, Unknown) else module
        return not_checked(node, subjects, "whether GPUDirect RDMA has a route is unknown", reason)
    evidence = (str(module), str(flavour), f"Linux {node.system.kernel}")
    if flavour.value == "open" and (int(kernel[1]), int(kernel[2])) >= _DMA_BUF_KERNEL:
        return Case(Outcome.PASS, "GPUDirect RDMA has a route", subjects, evidence)
    message = (
        "GPUDirect RDMA has neither nvidia_peermem nor DMA-BUF, so network traffic is staged through the host"
    )
    remedy = "Run modprobe nvidia_peermem, or use NVIDIA's open kernel module on Linux 5.12 or later."
    return Case(Outcome.WARN, message, subjects, evidence, remedy)


def _process_limits(node: Node) -> Iterator[Case]:
    own = limits(node)
    if isinstance(own, Unknown):
        yield not_checked(node, (), "the limit on locked memory is unknown", own)
        return
    if own.locked_bytes is not None and own.locked_bytes < _ENOUGH_BYTES:
        message = f"this process may lock only {wording.size(own.locked_bytes)}, too little to register RDMA buffers"
        remedy = (
            "Raise memlock for jobs: in limits.conf, with LimitMEMLOCK for the scheduler's daemon, or with "
            "--ulimit memlock=-1 for a container. A user can then pin all of the node's memory."
        )
        yield Case(Outcome.WARN, message, (), (f"RLIMIT_MEMLOCK: {own.locked_bytes}",), remedy)
    if own.shared_memory_bytes is not None and own.shared_memory_bytes < _ENOUGH_BYTES:
        message = f"/dev/shm holds only {wording.size(own.shared_memory_bytes)}, which MPI and older NCCL can exhaust"
        yield Case(
            Outcome.NOTE,
            message,
            (),
            (f"/dev/shm: {own.shared_memory_bytes}",),
            "Start the container with --shm-size=1g.",
        )


def check_rdma(router: Router) -> Iterator[Case]:
    node = router.node
    nics = [nic for nic in node.nics if nic.rdma]
    if nics and node.gpus:
        yield from _near_adapters(router, nics)
        yield from _process_limits(node)
        nvidia = tuple(
            gpu.id for gpu in working(node) if gpu.vendor == "nvidia" and not router.host_link(gpu.id)
        )
        if nvidia and any(nic.kind != "slingshot" for nic in nics):
            yield _direct_route(node, nvidia)
