"""A device's buffers, of every kind, behind one face. An ExitStack frees them."""

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyopencl as cl

from hopmap.errors import UnavailableError
from hopmap.native.arena import Arena
from hopmap.native.opencl import data
from hopmap.native.opencl.data import Words
from hopmap.native.opencl.runtime import Runtime, event_seconds, has_svm

ACCESS_FLAGS = ("read-only", "write-only", "read-write")
_FLAG_BITS = {
    "read-write": 1 << 0,
    "write-only": 1 << 1,
    "read-only": 1 << 2,
    "use-host-ptr": 1 << 3,
    "alloc-host-ptr": 1 << 4,
    "copy-host-ptr": 1 << 5,
    "persistent": 1 << 6,  # CL_MEM_USE_PERSISTENT_MEM_AMD
}
_CLASHES = (ACCESS_FLAGS, ("use-host-ptr", "alloc-host-ptr", "persistent"), ("use-host-ptr", "copy-host-ptr"))


def host_arena(stack: ExitStack, size_bytes: int, node: int | None = None) -> tuple[Arena, Words]:
    """Return pageable memory, already touched. It is page-aligned: PoCL crashes on a host pointer that is not."""
    arena = Arena(size_bytes, node)
    stack.callback(arena.close)
    words = np.frombuffer(memoryview((ctypes.c_char * size_bytes).from_address(arena.address)), np.uint32)
    words.fill(data.SPOILED)
    return arena, words


def _bits(runtime: Runtime, flags: Sequence[str]) -> int:
    for group in _CLASHES:
        if len(given := [flag for flag in group if flag in flags]) > 1:
            raise UnavailableError(f"a buffer cannot be both {given[0]} and {given[1]}: leave one out")
    if "persistent" in flags and "cl_amd_device_memory_flags" not in runtime.device.extensions:
        raise UnavailableError(
            f"opencl{runtime.index} has no persistent memory (cl_amd_device_memory_flags): leave that flag out"
        )
    return sum(_FLAG_BITS[flag] for flag in set(flags))


class Memory:
    """A buffer with some of BUFFER_FLAGS, or a coarse-grain SVM allocation."""

    def __init__(
        self,
        stack: ExitStack,
        runtime: Runtime,
        size_bytes: int,
        flags: Sequence[str] = (),
        svm: bool = False,
    ) -> None:
        self.runtime, self.size_bytes, self.flags, self.svm = runtime, size_bytes, flags, svm
        self.words = size_bytes // data.WORD_BYTES
        self._mapping: Any = None
        bits = _bits(runtime, flags) or _FLAG_BITS["read-write"]
        if svm:
            if not has_svm(runtime.device):
                raise UnavailableError(
                    f"opencl{runtime.index} has no shared virtual memory: use another --buffer"
                )
            if others := [flag for flag in flags if flag not in ACCESS_FLAGS]:
                raise UnavailableError(f"shared virtual memory cannot be {others[0]}: leave that flag out")
            self.handle = cl.SVMAllocation(runtime.context, size_bytes, 0, bits)
        else:
            host = (
                host_arena(stack, size_bytes)[1] if {"use-host-ptr", "copy-host-ptr"} & set(flags) else None
            )
            self.handle = cl.Buffer(runtime.context, bits, size_bytes, host)
        stack.callback(self._release)

    def _release(self) -> None:
        with contextlib.suppress(cl.Error):  # after a failed call, that call's error is the one to report
            if self._mapping is not None:
                self.unmap()
            self.runtime.queue.finish()
            self.handle.release()

    def spoil(self) -> None:
        """Overwrite it from the device's side. Unlike a kernel, a fill may write a read-only buffer."""
        queue, word = self.runtime.queue, np.array([data.SPOILED], np.uint32)
        if self.svm:
            cl.enqueue_svm_memfill(queue, self.handle, word, self.size_bytes).wait()
        else:
            cl.enqueue_fill_buffer(queue, self.handle, word, 0, self.size_bytes).wait()

    def map(self, *, read: bool = False, write: bool = False) -> Words:
        """Map all of it. A map for writing alone tells the runtime that the old contents are not needed."""
        kinds = cl.map_flags
        flags = kinds.READ | (kinds.WRITE if write else 0) if read else kinds.WRITE_INVALIDATE_REGION
        words: Words
        if self.svm:
            self._mapping = self.handle.map(self.runtime.queue, flags=flags)
            words = self._mapping.array.view(np.uint32)
        else:
            words, _ = cl.enqueue_map_buffer(
                self.runtime.queue, self.handle, flags, 0, (self.words,), np.uint32
            )
            self._mapping = words.base
        return words

    def unmap(self) -> None:
        mapping, self._mapping = self._mapping, None
        mapping.release(self.runtime.queue).wait()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Words]:
        yield self.map(read=True)
        self.unmap()

    def copy_from(self, source: "Memory") -> float:
        """Copy another buffer of the same device into this one, and return the time on the device."""
        return event_seconds(cl.enqueue_copy(self.runtime.queue, self.handle, source.handle))

    def fill(self, seed: int) -> None:
        data.fill(self.map(write=True), seed)
        self.unmap()

    def matches(self, seed: int) -> bool:
        with self.reading() as words:
            return data.matches(words, seed)


def transfer_data(queue: Any, target: Any, source: Any) -> None:
    """Copy between host and device, to the end: a blocking write may return once the data is staged."""
    cl.enqueue_copy(queue, target, source, is_blocking=False).wait()


def pinned_words(stack: ExitStack, runtime: Runtime, size_bytes: int) -> Words:
    """Return pinned host memory. OpenCL has no call for it; vendors pin a mapped ALLOC_HOST_PTR buffer."""
    words = Memory(stack, runtime, size_bytes, ("read-write", "alloc-host-ptr")).map(read=True, write=True)
    words.fill(data.SPOILED)
    return words
