"""Chooses a GPU for a rank that its launcher has already bound.

Each rank decides alone, from where its mask lies, and the ranks must not all take the same GPU.
"""

from msgspec.structs import replace

from hopmap.model.node import Node
from hopmap.model.plan import Plan
from hopmap.model.unknown import known
from hopmap.placement import scoring
from hopmap.placement.cpus import all_cores, online_cpus
from hopmap.placement.dealing import runs
from hopmap.placement.devices import Device
from hopmap.placement.planner import Job, write_down
from hopmap.placement.request import Request
from hopmap.placement.scoring import Seat
from hopmap.placement.teams import find_domains


def _choose(job: Job, rank: int, ranks: int) -> list[Device]:
    node, devices = job.node, job.devices.usable
    everything = all_cores(node, known(node.allowed.cpus) or online_cpus(node))
    mine = {cpu for core in job.cores for cpu in core.cpus}
    domains = [domain for group in find_domains(everything, devices) for domain in group]
    by_rank = runs([device for domain in domains for device in domain.devices], ranks)[rank]
    touched = [domain for domain in domains if any(mine.intersection(core.cpus) for core in domain.cores)]
    if not touched:
        return by_rank
    near, cores = (
        [d for domain in touched for d in domain.devices],
        [c for domain in touched for c in domain.cores],
    )
    expected = max(
        1, round(ranks * len(near) / len(devices))
    )  # ranks on these cores, if they are spread well
    offset, start = (
        next(n for n, c in enumerate(own) if mine.intersection(c.cpus)) for own in (cores, everything)
    )
    slot = offset // len(job.cores)
    if slot >= expected:
        # Ranks packed from the first core on would leave the other GPUs idle, which is worse than a far one.
        if start // len(job.cores) == rank:
            return by_rank
        slot = offset * expected // len(cores)
    return runs(near, expected)[slot]


def plan_within(node: Node, request: Request, rank: int, ranks: int) -> Plan:
    """Return a plan of one rank, which keeps all of `request.cpus`."""
    job = Job(node, request)
    devices = _choose(job, rank, ranks) if job.devices.usable else []
    devices = devices[:1] if any(device.gpu.compute_mode == "MIG" for device in devices) else devices
    cpus = tuple(sorted(cpu for core in job.cores for cpu in core.cpus))
    seat = Seat(job.cores, devices, cpus, request.threads or len(job.cores))
    job.devices = replace(job.devices, usable=tuple(devices))
    plan = write_down(job, [seat], scoring.score([seat], job.cores, devices))
    said = tuple(line.replace("rank0", f"rank{rank}") for line in plan.compromises)
    return replace(plan, ranks=(replace(plan.ranks[0], rank=rank),), recommended=False, compromises=said)
