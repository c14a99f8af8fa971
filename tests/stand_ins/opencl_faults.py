"""The real OpenCL worker, with faults planted between it and pyopencl."""

import contextlib
from unittest import mock

from hopmap.native.opencl import binding, worker
from hopmap.native.serving import serve


def _after(owner, name, action):
    real = getattr(owner, name)

    def wrapper(*args, **options):
        result = real(*args, **options)
        action(result, *args)
        return result

    return mock.patch.object(owner, name, wrapper)


def _faults():
    import numpy as np
    import pyopencl as cl

    from hopmap.native.opencl import host, runtime, streams, zero_copy

    def damage(queue, target):
        if isinstance(target, np.ndarray):
            target[-1:] += 1
        else:
            cl.enqueue_fill_buffer(queue, target, np.uint8(0x77), target.size - 1, 1).wait()

    def after_copy(event, queue, target, source):
        event.wait()
        damage(queue, target)

    def after_kernel(seconds, self, kernel, items, group, first, *rest):
        damage(self.queue, first)

    def launch_short(self, kernel, items, group, *arguments, real=runtime.Runtime.launch):
        arguments = list(arguments)
        at = next(i for i, argument in enumerate(arguments) if isinstance(argument, np.generic))  # the count
        arguments[at] -= arguments[at] > 0
        return real(self, kernel, items, group, *arguments)

    # Like a discrete card: a map for reading downloads, and an unmap after writing uploads.
    def download(result, queue, buffer, flags, *rest):
        if flags & cl.map_flags.READ:
            result[0].copy()

    def upload(self, real=streams.Memory.unmap):
        if "read-only" in self.flags:
            cl.enqueue_copy(self.runtime.queue, np.empty(self.words, np.uint32), self.handle)
        real(self)

    return {
        "corrupt-copy": [_after(cl, "enqueue_copy", after_copy)],
        "drop-copy": [
            mock.patch.object(cl, "enqueue_copy", lambda queue, *_, **__: cl.enqueue_marker(queue))
        ],
        "corrupt-kernel": [_after(runtime.Runtime, "launch", after_kernel)],
        "short-kernel": [mock.patch.object(runtime.Runtime, "launch", launch_short)],
        "corrupt-host": [
            _after(host.Host, name, lambda _, self, words, *rest: damage(None, words))
            for name in ("checksum", "memset", "memcpy")
        ],
        "copying-map": [
            _after(cl, "enqueue_map_buffer", download),
            mock.patch.object(streams.Memory, "unmap", upload),
        ],
        "bad-launch": [mock.patch.object(runtime.Runtime, "group_size", lambda *_: 1 << 20)],
        "small-probe": [mock.patch.object(zero_copy, "_LARGE_BYTES", 4096)],
    }


def run_with(faults, task):
    binding.load()
    with contextlib.ExitStack() as stack:
        for fault in faults:
            for patch in _faults()[fault]:
                stack.enter_context(patch)
        return worker.run(task)


def every_kernel(size_bytes, work_items):
    """Run each streaming kernel on its own, since a task checks only the winner of its trial."""
    binding.load()
    from hopmap.native.opencl import data, memory, runtime, streams

    device, right = runtime.open_device(0), {}
    for is_cpu in (True, False):
        with contextlib.ExitStack() as stack, mock.patch.object(device, "is_cpu", is_cpu):
            buffer = memory.Memory(stack, device, size_bytes)
            writer = streams.Writer(buffer, work_items)
            for variant in writer.variants:
                buffer.fill(1)
                writer.run(variant, 5)
                right[f"{is_cpu} {variant.kernel.function_name}"] = buffer.matches(5)
            reader = streams.Reader(stack, buffer, work_items)
            for variant in reader.variants:
                found = reader.measure(variant)[1]
                right[f"{is_cpu} {variant.kernel.function_name}"] = found == data.expected_checksum(
                    buffer.words, 5
                )
    return right


def main():
    serve({"devices": worker.devices, "run": run_with, "every_kernel": every_kernel})
