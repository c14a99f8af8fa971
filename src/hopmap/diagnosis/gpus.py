"""Rules about which GPUs there are, and which of them this process gets."""

from collections import Counter
from collections.abc import Iterator

from hopmap.diagnosis.findings import Case, not_checked, without_devices
from hopmap.diagnosis.platform import Family, family, working
from hopmap.model import wording
from hopmap.model.cpusets import format_list
from hopmap.model.node import Gpu, MemoryKind, Node
from hopmap.model.results import Outcome
from hopmap.model.unknown import Unknown, Why, first_known, known
from hopmap.model.visibility import Identity, Visibility, visibility
from hopmap.routing.router import Router

_DRIVERS = {"amd": "amdgpu", "nvidia": "nvidia"}
_SET_ASIDE = ("vfio-pci", "pci-stub", "pciback", "nvgrace_gpu_vfio_pci", "gim", "radeon")


def _compute_gpus(node: Node) -> list[Gpu]:
    aside = {device.address for device in node.pci if device.driver in _SET_ASIDE}
    return [gpu for gpu in working(node) if family(gpu) != Family.OTHER and gpu.address not in aside]


def _driver_case(router: Router, gpu: Gpu) -> Case:
    node, subjects, device = router.node, (gpu.id,), router.pci.get(gpu.address)
    wanted, trouble = _DRIVERS[str(gpu.vendor)], node.gap(f"{gpu.id} details")
    trouble = node.gap("NVIDIA driver") if trouble is None and gpu.vendor == "nvidia" else trouble
    if device and not isinstance(device.driver, Unknown) and device.driver != wanted:
        message, evidence = (
            f"it is on the bus, but {wanted} does not drive it",
            f"{device.where}/driver: {device.driver or 'none'}",
        )
    elif trouble is None and known(gpu.partitions[0].smi_index) is not None:
        return Case(Outcome.PASS, "its driver offers it", subjects)
    elif trouble is not None and (
        trouble.why in (Why.CONFLICT, Why.FAILED, Why.TIMED_OUT)
        or "no node" in trouble.detail
        or "not loaded" in trouble.detail
    ):
        message, evidence = (
            f"it is on the bus, but its driver does not offer it ({trouble.reason})",
            str(trouble),
        )
    else:
        reason = Unknown(Why.NOT_IN_FORMAT, wanted) if trouble is None else trouble
        return not_checked(node, subjects, "whether its driver offers it is unknown", reason)
    hint = " On an MI300, also boot with pci=realloc=off." * (family(gpu) in (Family.MI300A, Family.INSTINCT))
    return Case(
        Outcome.WARN,
        message,
        subjects,
        (evidence,),
        f"Load {wanted}, and read its errors in the kernel log.{hint}",
    )


def check_driven(router: Router) -> Iterator[Case]:
    """Flag a GPU that is on the bus, but that its driver does not offer."""
    if not router.node.gpus:
        yield from without_devices(router.node, "to drive")
    cases = [_driver_case(router, gpu) for gpu in _compute_gpus(router.node)]
    some_work = any(case.outcome == Outcome.PASS for case in cases)
    for case in cases:
        # With siblings that work, it is this GPU that is broken.
        broken = case.outcome == Outcome.WARN and some_work
        yield Case(Outcome.FAIL, case.message, case.subjects, case.evidence, case.remedy) if broken else case


def check_partitions(router: Router) -> Iterator[Case]:
    node = router.node
    gpus = [gpu for gpu in _compute_gpus(node) if gpu.vendor == "amd" and gpu.compute_mode is not None]
    modes = {gpu.id: "/".join(filter(None, map(known, (gpu.compute_mode, gpu.memory_mode)))) for gpu in gpus}
    usual = Counter(modes[gpu.id] for gpu in gpus if known(gpu.compute_mode)).most_common(1)
    for gpu in gpus:
        subjects, short = (gpu.id,), node.gap(f"{gpu.id} partitions")
        evidence = (f"{gpu.id}: {modes[gpu.id]} mode, {wording.count(len(gpu.partitions), 'partition')}",)
        if isinstance(gpu.compute_mode, Unknown):
            yield not_checked(node, subjects, "its partition mode is unknown", gpu.compute_mode)
        elif short is not None:
            remedy = (
                "Set the mode again. Under Flux, ask for it together with --conf=resource.rediscover=true."
            )
            yield Case(
                Outcome.WARN,
                short.reason,
                subjects,
                evidence,
                None if "blacklist" in short.reason else remedy,
            )
        elif any(a != b for a, b in zip(modes[gpu.id].split("/"), usual[0][0].split("/"), strict=False)):
            message = f"it is in {modes[gpu.id]} mode, and the others in {usual[0][0]}"
            yield Case(
                Outcome.WARN, message, subjects, evidence, "Unless that is meant, give all GPUs one mode."
            )
        elif (hidden := node.gap(f"{gpu.id} details")) is not None:
            yield not_checked(node, subjects, "its partitions cannot be counted", hidden)
        else:
            yield Case(Outcome.PASS, "it has the partitions that its mode makes", subjects, evidence)


def _seen(node: Node) -> tuple[Visibility, list[Identity]]:
    found, names = (
        visibility(node, dict(known(node.allowed.environment) or ()), recorded=True),
        _compute_gpus(node),
    )
    return found, [device for device in found.devices if any(device.gpu is gpu for gpu in names)]


def _gpu_names(devices: list[Identity]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(device.gpu.id for device in devices))


def check_access(router: Router) -> Iterator[Case]:
    """Flag GPUs that tools list and programs cannot open. A scheduler's subset is no fault."""
    node = router.node
    driven = {gpu.id for gpu in _compute_gpus(node) if _driver_case(router, gpu).outcome != Outcome.WARN}
    devices = [device for device in _seen(node)[1] if device.gpu.id in driven]
    denied, usable = ([d for d in devices if d.permitted is state] for state in (False, True))
    for device in devices:
        if isinstance(device.permitted, Unknown):
            yield not_checked(node, (device.gpu.id,), "whether it can be opened is unknown", device.permitted)
    evidence = tuple(dict.fromkeys(device.permitted_by for device in denied))
    fenced = all("cgroup" in device.permitted_by for device in denied)
    if denied and (len(denied) < len(devices) or fenced):
        first = (
            f"; {usable[0].id} is index 0 here"
            if len(usable) == 1
            else "; indexes count only those" * bool(usable)
        )
        message = f"{len(devices)} present, {len(devices) - len(denied)} usable by this process{first}"
        yield Case(Outcome.NOTE, message, _gpu_names(denied), evidence)
    elif denied:
        remedy = "Join the group render or video, pass the device files to the container, or ask the scheduler for GPUs."
        # A container that was started without GPUs has no device files, and that may be meant.
        absent = all("does not exist" in device.permitted_by for device in denied)
        yield Case(
            Outcome.NOTE if absent else Outcome.WARN,
            "it is listed, but this process cannot use it",
            _gpu_names(denied),
            evidence,
            remedy,
        )
    elif usable:
        yield Case(Outcome.PASS, "this process may use it", _gpu_names(usable))


def check_mask(router: Router) -> Iterator[Case]:
    node = router.node
    found, devices = _seen(node)
    if devices and isinstance(node.allowed.environment, Unknown):
        yield not_checked(node, (), "the visibility variables are unknown", node.allowed.environment)
    elif devices:
        steps = [step for step in found.steps if step.runtime != "opencl"]
        evidence = tuple(
            f"{f'{step.variable}={step.value}' if step.variable else 'at first'}: {wording.names(left) or 'nothing'}"
            for step in steps
            if (left := known(step.left)) is not None
        )
        set_ = [step for step in steps if step.variable]
        meant = all(not step.note or (step.value or "").strip() in ("", "-1", "NoDevFiles") for step in set_)
        if not any(step.note or step.left == () for step in set_) or not any(
            step.left for step in steps if known(step.left)
        ):
            yield Case(Outcome.PASS, "no visibility variable loses a GPU by mistake", (), evidence)
        else:
            remedy = "Set one variable only, and count from 0 among the usable devices: see hopmap gpus."
            message = " ".join(found.warnings).rstrip(".")
            yield Case(
                Outcome.NOTE if meant else Outcome.WARN, message, (), evidence, None if meant else remedy
            )


def check_order(router: Router) -> Iterator[Case]:
    """Say so where a runtime and an SMI tool give one number to different GPUs."""
    node = router.node
    found, devices = _seen(node)
    for start in (
        step
        for step in found.steps
        if step.variable is None and step is next(s for s in found.steps if s.runtime == step.runtime)
    ):
        own = {device.partition.id: device for device in devices if device.runtime == start.runtime}
        subjects, runtime = _gpu_names(list(own.values())), start.runtime.upper()
        mask = next((step for step in found.steps if step.runtime == start.runtime and step.variable), None)
        numbers = (
            [int(n) for n in (mask.value or "").split(",") if n.strip().isdecimal() and len(n) < 9]
            if mask
            else []
        )
        remedy = (
            "Name GPUs by UUID, or look them up with hopmap gpus."
            + " Set CUDA_DEVICE_ORDER=PCI_BUS_ID." * (runtime == "CUDA")
        )
        if len(subjects) < 2:
            continue
        if isinstance(start.left, Unknown) and start.left.where == "CUDA_DEVICE_ORDER":
            message = "the models differ, so CUDA may number them otherwise than nvidia-smi"
            yield Case(
                Outcome.WARN if numbers else Outcome.NOTE, message, subjects, (str(start.left),), remedy
            )
        elif isinstance(start.left, Unknown):
            yield not_checked(node, subjects, f"{runtime}'s order is unknown", start.left)
        elif isinstance(unlisted := first_known(*(d.partition.smi_index for d in own.values())), Unknown):
            yield not_checked(node, subjects, "the SMI tool's order is unknown", unlisted)
        elif (order := [name for name in start.left if name in own]) == (
            listed := [name for name in own if name in order]
        ):
            yield Case(Outcome.PASS, f"{runtime} and the SMI tool number the GPUs alike", subjects)
        else:
            moved = [n for n, name in enumerate(order) if name != listed[n]]
            evidence = tuple(
                f"{runtime} device {n} is {own[order[n]].id}; SMI device {n} is {own[listed[n]].id}"
                for n in moved
            )
            picked = [n for n in numbers if n < len(order)]
            differs = mask and {order[n] for n in picked} != {listed[n] for n in picked}
            message = f"{runtime} and the SMI tool number them differently"
            message += (
                f", so {mask.variable}={mask.value} selects others than SMI shows" if mask and differs else ""
            )
            yield Case(
                Outcome.WARN if differs else Outcome.NOTE,
                message,
                _gpu_names([own[order[n]] for n in moved]),
                evidence,
                remedy,
            )


def check_distance(router: Router) -> Iterator[Case]:
    """Flag an allocation with no core near any of its GPUs. A daemon on a few reserved cores still has one that is."""
    node = router.node
    gpus = list({d.gpu.id: d.gpu for d in _seen(node)[1] if d.visible is not False}.values())
    cpus, subjects = known(node.allowed.affinity) or node.allowed.cpus, tuple(gpu.id for gpu in gpus)
    if not gpus or sum(numa.has_cpus for numa in node.numa) < 2:
        return
    near = [gpu.locality.cpus for gpu in gpus]
    if isinstance(cpus, Unknown):
        yield not_checked(node, subjects, "the CPUs of the job are unknown", cpus)
    elif any(cpus & (known(own) or frozenset()) for own in near):
        yield Case(
            Outcome.PASS, "this process has CPUs near its GPUs", subjects, (f"its CPUs: {format_list(cpus)}",)
        )
    elif (reason := next((own for own in near if isinstance(own, Unknown)), None)) is not None:
        yield not_checked(node, subjects, "the CPUs near it are unknown", reason)
    else:
        evidence = [f"{gpu.id} is near CPUs {format_list(known(gpu.locality.cpus) or ())}" for gpu in gpus]
        message = f"none of this process's CPUs ({format_list(cpus)}) is near it"
        remedy = "Programs run, but across the socket link. Only another allocation or binding can mend that."
        yield Case(Outcome.WARN, message, subjects, tuple(evidence), remedy)


def check_memory_nodes(router: Router) -> Iterator[Case]:
    """Flag a job that may take host memory only from a GPU's node."""
    node = router.node
    devices = tuple(numa.id for numa in node.numa if numa.kind == MemoryKind.GPU)
    if devices and isinstance(node.allowed.numa, Unknown):
        yield not_checked(node, (), "the memory nodes of the job are unknown", node.allowed.numa)
    elif devices and not isinstance(node.allowed.numa, Unknown):
        allowed = [numa for numa in node.numa if numa.index in node.allowed.numa and numa.size_bytes != 0]
        evidence = (f"cpuset.mems: {format_list(node.allowed.numa)}",)
        if allowed and all(numa.id in devices for numa in allowed):
            message = "this job's host memory can come only from there, and that is GPU memory"
            yield Case(
                Outcome.WARN,
                message,
                tuple(n.id for n in allowed),
                evidence,
                "Allow the nodes that have its CPUs.",
            )
        else:
            yield Case(
                Outcome.PASS, "this job may use host memory, apart from the GPUs' own nodes", (), evidence
            )
