"""Placing the ranks of a job."""

import os
import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from hopmap.errors import InputError
from hopmap.model.cpusets import MAX_INDEX, parse_list
from hopmap.model.node import Cpus, Node
from hopmap.model.plan import Plan
from hopmap.model.unknown import known
from hopmap.model.visibility import VARIABLES
from hopmap.placement.planner import make_plan
from hopmap.placement.request import Request

_MAX_LIST_BYTES = 1 << 20


def _typed_list(text: str) -> Cpus:
    """Parse a list as people write it: with commas or blanks, as numactl prints it, and with the table's strides."""
    members: set[int] = set()
    for part in re.sub(r" ?([-:]) ?", r"\1", " ".join(text.split())).replace(",", " ").split():
        span, colon, stride = part.partition(":")
        if colon and not ("-" in span and stride.isdecimal() and int(stride)):
            raise ValueError(f"{part[:40]!r} is not a range with a stride")
        members.update(sorted(parse_list(span))[:: int(stride or 1)])
    return frozenset(members)


def names_a_file(restriction: str) -> bool:
    """Whether a value of MPIBIND_RESTRICT is a path, and not the list itself."""
    return bool(restriction.strip("0123456789,-: \t\r\n"))


def _cpu_set(given: str | Iterable[int], what: str) -> Cpus:
    try:
        members = _typed_list(given) if isinstance(given, str) else frozenset(given)
        if not all(isinstance(member, int) and 0 <= member <= MAX_INDEX for member in members):
            raise ValueError("not every member is a CPU's number")
    except ValueError as error:
        raise InputError(f"{what} is not a list such as 1-7,9-15: {error}") from None
    return members


def _list_in_file(path: str) -> str:
    from hopmap.importers.xml import decode

    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_LIST_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"MPIBIND_RESTRICT is no list, and as a file {path} cannot be read: {error.strerror}"
        ) from None
    if len(data) > _MAX_LIST_BYTES:
        raise InputError(f"MPIBIND_RESTRICT names {path}, which is larger than the limit of 1 MiB")
    lines = [
        text for line in decode(data).splitlines() if (text := line.partition("#")[0].strip(" \t,\0\x1a"))
    ]
    if not lines:
        raise InputError(f"MPIBIND_RESTRICT names {path}, which holds no list: unset it to use every CPU")
    return ",".join(lines)


def _restriction(node: Node, environment: Mapping[str, str]) -> Cpus | None:
    """Return the CPUs that mpibind's variables leave. LLNL reserves cores this way, and not with a cgroup."""
    value, kind = (
        environment.get("MPIBIND_RESTRICT", "").strip(),
        environment.get("MPIBIND_RESTRICT_TYPE") or "cpu",
    )
    if not value:
        return None
    if kind not in ("cpu", "mem"):
        raise InputError(f"MPIBIND_RESTRICT_TYPE must be cpu or mem, not {kind[:20]!r}")
    members = _cpu_set(_list_in_file(value) if names_a_file(value) else value, "MPIBIND_RESTRICT")
    if kind == "cpu":
        return members
    return frozenset(cpu for numa in node.numa if numa.index in members for cpu in known(numa.cpus) or ())


def _environment(node: Node, given: Mapping[str, str] | None) -> Mapping[str, str]:
    """A snapshot of a job brings that job's GPU masks. All else is the asker's."""
    recorded = known(node.allowed.environment)
    if given is not None or recorded is None:
        return os.environ if given is None else given
    own = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    return own | {name: value for name, value in recorded if name in VARIABLES}


def _inherited_threads(environment: Mapping[str, str]) -> int | None:
    outer = environment.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outer) or None if outer.isascii() and outer.isdecimal() and len(outer) < 5 else None


def place(
    node: Node,
    ranks: int | None = None,
    *,
    cpus: str | Iterable[int] | None = None,
    reserve_per_l3: int = 0,
    threads: int | None = None,
    smt: int = 1,
    order: str = "gpu",
    gpus: int | None = None,
    all_visible: bool = False,
    partition: str | None = None,
    gpu_aware_mpi: str | None = None,
    xnack: bool = False,
    nic: str | None = None,
    environment: Mapping[str, str] | None = None,
) -> Plan:
    """Plan CPUs, threads, memory nodes, GPUs and a NIC for each of so many ranks on one node.

    Without `ranks`, there is one for each GPU or partition, or else for each NUMA node. The other arguments are
    the options of `hopmap place`. `environment` replaces this process's as the source of the visibility variables,
    MPIBIND_RESTRICT and OMP_NUM_THREADS. Nothing is bound. Raises InputError.
    """
    environment = _environment(node, environment)
    request = Request(
        environment=environment,
        ranks=ranks,
        cpus=None if cpus is None else _cpu_set(cpus, "--cpus"),
        restrict=_restriction(node, environment),
        reserve_per_l3=reserve_per_l3,
        threads=_inherited_threads(environment) if threads is None else threads,
        smt=smt,
        order=order,
        gpus=gpus,
        all_visible=all_visible,
        partition=partition and partition.upper(),
        gpu_aware_mpi=gpu_aware_mpi,
        xnack=xnack,
        nic=nic,
    )
    plan = make_plan(node, request)
    if threads is None and request.threads:
        # On a login node it is often a site's default, and not a wish for the job.
        note = f"The inherited OMP_NUM_THREADS={request.threads} is meant for the job; --threads gives another count."
        plan = replace(plan, assumptions=(*plan.assumptions, note))
    return plan


def place_within(
    node: Node,
    cpus: Iterable[int],
    rank: int,
    ranks: int,
    environment: Mapping[str, str] | None = None,
    *,
    divide: bool = False,
) -> Plan:
    """Return a plan of one rank that keeps the CPUs it already has, with the GPU, memory and NIC that suit them.

    With `divide`, a whole socket or NUMA node is divided, if there are more ranks than those.
    """
    from hopmap.placement.own_mask import plan_within

    environment = _environment(node, environment)
    request = Request(environment=environment, cpus=frozenset(cpus), threads=_inherited_threads(environment))
    return plan_within(node, request, rank, ranks, divide)
