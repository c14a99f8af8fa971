"""The process that talks to OpenCL runtimes, any of which may abort or hang."""

import os
from contextlib import ExitStack
from typing import Any

import msgspec

from hopmap.errors import UnavailableError
from hopmap.model.tasks import BUFFER_GROUPS, COPY_TESTS, PATTERN_TESTS, Device, Sample, Task
from hopmap.native.opencl import binding
from hopmap.native.serving import serve


def devices() -> list[Device]:
    binding.load()
    from hopmap.native.opencl.listing import list_devices

    return list_devices()


def run(request: dict[str, Any]) -> list[Sample]:
    task = msgspec.convert(request, Task)
    binding.load()
    from hopmap.native.opencl import buffers, copies, patterns, runtime

    benchmarks = {
        "buffer": (BUFFER_GROUPS, buffers.run),
        "pattern": (PATTERN_TESTS, patterns.run),
        "copy": (COPY_TESTS, copies.run),
    }
    if task.benchmark not in benchmarks or task.test not in benchmarks[task.benchmark][0]:
        raise UnavailableError(f"OpenCL has no test {task.benchmark} {task.test}: see hopmap bench --list")
    with runtime.checked(), ExitStack() as stack:
        # Devices open first: a runtime's threads would keep this task's CPUs for all later tasks.
        for index in task.devices:
            runtime.open_device(index)
        if task.cpus:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            try:
                os.sched_setaffinity(0, task.cpus)
            except OSError as error:
                raise UnavailableError(
                    f"cannot run on the CPUs chosen ({error.strerror}): check the cpuset"
                ) from None
        return benchmarks[task.benchmark][1](stack, task)


def main() -> None:
    serve({"devices": devices, "run": run})
