"""What AMD's library answers about two GPUs, worked out from KFD's links as it does."""

from hopmap.amdsmi._session import Processor, Session
from hopmap.amdsmi._types import (
    AmdSmiLibraryException,
    AmdSmiLinkType,
    BadValueError,
    Status,
    sure,
    unsupported,
)
from hopmap.discovery.kfd import PCIE, XGMI, KfdLink, KfdNode
from hopmap.model.links import LinkKind
from hopmap.routing.endpoints import of_gpu

LINK_PCIE, LINK_XGMI = AmdSmiLinkType.AMDSMI_LINK_TYPE_PCIE, AmdSmiLinkType.AMDSMI_LINK_TYPE_XGMI
_UNLINKED_CPUS = 10  # the weight that the library adds where KFD has no link between two CPU nodes
_ENABLED, _BOTH_WAYS = 1, 1 << 31
_LACKS = {
    "is_iolink_coherent": 2,
    "is_iolink_atomics_32bit": 4,
    "is_iolink_atomics_64bit": 8,
    "is_iolink_dma": 16,
}
NOT_ENABLED = 255


def kfd_node(processor: Processor) -> KfdNode:
    if processor.kfd is None:
        raise unsupported("the input does not hold KFD's links")
    return processor.kfd


def _link(a: KfdNode, to: int, direct: bool) -> KfdLink | None:
    return next((link for link in a.links if link.to == to and link.direct == direct), None)


def _require_all_links(node: KfdNode) -> None:
    """A link that is not found may be one that could not be read."""
    if not node.all_links:
        raise AmdSmiLibraryException(Status.UNEXPECTED_DATA, f"some links of {node.where} could not be read")


def host_link(session: Session, processor: Processor) -> KfdLink:
    node, cpus = (
        kfd_node(processor),
        {n.index for n in session.topology.cpu_nodes()} if session.topology else set(),
    )
    links = [link for link in node.links if link.direct and link.to in cpus]
    if not links:
        _require_all_links(node)
        raise unsupported(f"{node.where} has no link to a CPU")
    return min(links, key=lambda link: link.weight)


def xgmi_link(a: Processor, b: Processor) -> KfdLink | None:
    link = _link(kfd_node(a), kfd_node(b).index, direct=True)
    if link is None:
        _require_all_links(kfd_node(a))
    return link if link and link.type == XGMI else None


def way(session: Session, a: Processor, b: Processor) -> tuple[int, int, AmdSmiLinkType]:
    """Return weight, hops and type. XGMI is one hop however many links it crosses."""
    if link := xgmi_link(a, b):
        return link.weight, 1, LINK_XGMI
    up, down = host_link(session, a), host_link(session, b)
    if up.type != PCIE:
        raise unsupported("the GPUs share no XGMI link, and the first one's link to its CPU is not PCIe")
    weight = up.weight + down.weight
    if up.to == down.to:
        return weight, 2, LINK_PCIE
    assert session.topology
    across = _link(session.topology.nodes[up.to], down.to, direct=True)
    return (weight + across.weight, 3, LINK_PCIE) if across else (weight + _UNLINKED_CPUS, 4, LINK_PCIE)


def hops_and_type(session: Session, a: Processor, b: Processor) -> tuple[int, AmdSmiLinkType]:
    """As `way`, and from the map where the input has no KFD."""
    if a.kfd:
        return way(session, a, b)[1:]
    _, hops = session.router.way(of_gpu(a.gpu), of_gpu(b.gpu))
    if all(hop.kind == LinkKind.XGMI for hop in hops):
        return 1, LINK_XGMI
    unseen = session.node.gap(f"{a.gpu.id} fabric")
    if unseen is not None:
        sure(unseen)
    return 2 if sure(a.gpu.numa) == sure(b.gpu.numa) else 3, LINK_PCIE


def peer_link(a: Processor, b: Processor) -> KfdLink | None:
    source, to = kfd_node(a), kfd_node(b).index
    link = _link(source, to, direct=False) or _link(source, to, direct=True)
    if link is None:
        _require_all_links(source)
    return link


def accessible(session: Session, a: Processor, b: Processor) -> bool:
    if a is b or (a.kfd is None and hops_and_type(session, a, b)[1] == LINK_XGMI):
        return True
    return peer_link(a, b) is not None


def require_two(a: Processor, b: Processor) -> None:
    if a is b:
        raise AmdSmiLibraryException(Status.INVAL, "both handles name the same processor")


def peer_status(a: Processor, b: Processor) -> tuple[AmdSmiLinkType, dict[str, int]]:
    """Return the link's type and its capabilities as 0, 1 or NOT_ENABLED."""
    require_two(a, b)
    link = peer_link(a, b)
    if link is None:
        raise unsupported("the driver reports no peer access between these GPUs")
    able = {
        name: int(not link.flags & bit) if link.flags & _ENABLED else NOT_ENABLED
        for name, bit in _LACKS.items()
    }
    there, back = (_link(kfd_node(x), kfd_node(y).index, direct=True) for x, y in ((a, b), (b, a)))
    able["is_iolink_bi_directional"] = int(bool(link.flags & _BOTH_WAYS or (there and back)))
    return {PCIE: LINK_PCIE, XGMI: LINK_XGMI}.get(link.type, AmdSmiLinkType.AMDSMI_LINK_TYPE_UNKNOWN), able


def nearest(session: Session, a: Processor, link_type: object) -> list[int]:
    """Return the handles of all the processors reached over one type of link, nearest first."""
    if not isinstance(link_type, int) or link_type not in list(AmdSmiLinkType):
        raise BadValueError(
            Status.INVAL, f"{link_type!r} is not an AmdSmiLinkType", link_type, AmdSmiLinkType
        )
    ranked = []
    for b in session.processors.values() if link_type in (LINK_PCIE, LINK_XGMI) else ():
        if b is a or (a.kfd and not accessible(session, a, b)):
            continue
        # A GPU whose host link is XGMI has no type for the peers outside its hive.
        if a.kfd and not xgmi_link(a, b) and host_link(session, a).type != PCIE:
            continue
        weight, hops, kind = (
            way(session, a, b) if a.kfd else (a.gpu is not b.gpu, *hops_and_type(session, a, b))
        )
        if kind == link_type and accessible(session, a, b):
            ranked.append((hops, weight, b.handle))
    return [handle for _, _, handle in sorted(ranked)]
