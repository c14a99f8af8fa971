"""Answers `devices` and `run` for either vendor."""

import os
from functools import cached_property
from typing import Any

import msgspec

from hopmap.errors import UnavailableError
from hopmap.model.tasks import COPY_TESTS, PATTERN_TESTS, Device, Sample, Task
from hopmap.native.gpu import copies, kernels, pattern
from hopmap.native.gpu.compiler import Program
from hopmap.native.gpu.resources import Scope
from hopmap.native.gpu.runtime import Runtime
from hopmap.native.gpu.symbols import Vendor
from hopmap.native.serving import serve


class Worker:
    """Loads the runtime on the first request, so that its absence is an answer like any other."""

    def __init__(self, vendor: Vendor) -> None:
        self._vendor = vendor

    @cached_property
    def _runtime(self) -> Runtime:
        return Runtime(self._vendor)

    @cached_property
    def _program(self) -> Program:
        return Program(self._runtime, kernels.source())

    def devices(self) -> list[Device]:
        return [self._runtime.describe(index) for index in range(self._runtime.count)]

    def run(self, fields: dict[str, Any]) -> list[Sample]:
        task, backend = msgspec.convert(fields, Task), self._vendor.backend
        if task.test not in (*PATTERN_TESTS, *COPY_TESTS):
            raise UnavailableError(f"{backend.upper()} has no test {task.test}: use --backend opencl")
        if not task.devices or not 0 < task.size_bytes < 2**63 or task.passes < 1:
            raise UnavailableError(f"{task.test} needs a device, a size and at least one pass")
        for index in task.devices:
            if not 0 <= index < self._runtime.count:
                raise UnavailableError(f"there is no device {backend}{index}: see hopmap bench --list")
        # The runtime has started by now, so its own threads do not inherit one task's CPUs.
        with Scope(self._runtime) as scope:
            if task.cpus:
                scope.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                try:
                    os.sched_setaffinity(0, task.cpus)
                except OSError as error:
                    raise UnavailableError(
                        f"cannot run on CPU {task.cpus[0]} ({error.strerror}): choose a NUMA node that this job may use"
                    ) from None
            run = pattern.run if task.test in PATTERN_TESTS else copies.run
            return run(scope, self._program, task)

    def serve(self) -> None:
        serve({"devices": self.devices, "run": self.run})
