"""Whether this rank's CPUs and GPUs are the whole job's, to be divided, or already its own."""

import os

from hopmap.launch.identity import Identity, launcher_process


def mask_is_shared(identity: Identity, mask: frozenset[int], environ: dict[str, str]) -> bool | None:
    """Tell whether all local ranks have this affinity mask. None means that nothing shows it."""
    if identity.name == "slurm":
        # A step's tasks are confined to its CPUs even when they are not bound, so its daemon's mask says nothing.
        if environ.get("SLURM_CPU_BIND_TYPE", "").startswith("none"):
            return True
        if listing := environ.get("SLURM_CPU_BIND_LIST"):
            return len(set(listing.lower().split(",")[: identity.size])) == 1
    try:
        process = launcher_process(identity.launcher, environ) if identity.launcher else os.getppid()
        return frozenset(os.sched_getaffinity(process)) == mask if process else None
    except OSError:
        return None


def gpus_are_per_rank(identity: Identity, environ: dict[str, str]) -> bool:
    """Whether Slurm gave each task GPUs of its own, so that no two ranks see the same node."""
    binding = environ.get("SLURM_GPU_BIND") or environ.get("SLURM_TRES_BIND")
    if identity.name != "slurm" or identity.size == 1:
        return False
    return "none" not in binding if binding else bool(environ.get("SLURM_GPUS_PER_TASK"))
