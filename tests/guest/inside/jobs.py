"""Jobs that numactl places well or badly, for the audit to find."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.guest.inside import changes
from tests.guest.inside.commands import become_user, hopmap

_RANK = "import sys; data = b'x' * (48 << 20); print(flush=True); sys.stdin.read()"


@contextmanager
def _nvidia_driver():
    """Show the files by which NVIDIA's driver offers the two GPUs of numa0."""
    subprocess.run(["/run/busybox", "mount", "-t", "tmpfs", "tmpfs", "/proc/driver"], check=True)
    devices = [Path("/dev", name) for name in ("nvidiactl", "nvidia0", "nvidia1")]
    try:
        for minor, address in enumerate(("0000:23:00.0", "0000:24:00.0")):
            folder = Path("/proc/driver/nvidia/gpus", address)
            folder.mkdir(parents=True)
            (folder / "information").write_text(f"GPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n")
        for device in devices:
            device.touch()
        yield
    finally:
        for device in devices:
            device.unlink(missing_ok=True)
        subprocess.run(["/run/busybox", "umount", "/proc/driver"], check=True)


def _start(stack, job, *ranks, join=None):
    """Start ranks, each given as numactl's options and its GPU. They end when the stack closes their input."""
    started = []
    for rank, (options, gpu) in enumerate(ranks):
        variables = {
            "PMIX_NAMESPACE": job,
            "OMPI_COMM_WORLD_LOCAL_RANK": str(rank),
            "OMPI_COMM_WORLD_LOCAL_SIZE": str(len(ranks)),
            "CUDA_VISIBLE_DEVICES": gpu,
        }
        command = ["numactl", *options.split(), sys.executable, "-ISc", _RANK]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(
            stack.enter_context(
                subprocess.Popen(command, env=os.environ | variables, preexec_fn=join, **pipes)
            )
        )
    for process in started:
        assert process.stdout.readline()
    return started


def audit():
    with _nvidia_driver():
        with ExitStack() as stack:
            first, _ = _start(stack, "clean", ("-C 0-3 -m 0", "0"), ("-C 4-7 -m 0", "1"))
            hopmap("clean", "audit --json")
            hopmap("foreign", f"audit --json {first.pid}", become_user)
        with ExitStack() as stack:
            _start(
                stack, "bad", ("-C 0-1 -m 1", "0"), ("-C 8-9 -m 1", "1"), ("-C 2-3 -i 0,1", "0"),
                ("-C 4-5 -m 3", "1"), ("-C 12-13", ""),
            )  # fmt: skip
            _start(stack, "fenced", ("-C 10-11", "0"), join=changes.cpuset("audited", "10-11", "1"))
            hopmap("bad", "audit --json")
