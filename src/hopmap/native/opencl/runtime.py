"""A device's context and queue; builds and times kernels."""

import contextlib
import warnings
from collections.abc import Iterator
from functools import cache
from importlib import resources
from typing import Any

import pyopencl as cl

from hopmap.errors import UnavailableError
from hopmap.model import wording


@contextlib.contextmanager
def checked() -> Iterator[None]:
    """Turn a failed call into one line. pyopencl's message names the call and the runtime's error."""
    try:
        yield
    except cl.Error as error:
        raise UnavailableError(f"OpenCL: {' '.join(str(error).split())[:400]}") from None


@cache
def all_devices() -> list[Any]:
    """Return the devices of all platforms. A device's index is its place here."""
    platforms, found = [], []
    with contextlib.suppress(cl.Error):  # the loader reports an empty list as an error
        platforms = cl.get_platforms()
    if not platforms:
        raise UnavailableError(
            "no OpenCL platform is installed: install the GPU vendor's OpenCL driver, or pocl-opencl-icd for the CPU "
            "(OCL_ICD_DEBUG=7 clinfo says why one does not load)"
        )
    for platform in platforms:
        with contextlib.suppress(cl.Error):  # a driver without its hardware must not hide the others
            found += platform.get_devices()
    if not found:
        raise UnavailableError(
            f"no OpenCL platform has a device ({', '.join(p.name for p in platforms)}): "
            "check access to the GPU's files in /dev; PoCL needs a writable POCL_CACHE_DIR"
        )
    return found


def query(device: Any, name: str) -> Any:
    """Return one of clGetDeviceInfo's answers, or None if the device or this pyopencl has no such query."""
    try:
        return getattr(device, name)
    except (cl.Error, AttributeError):
        return None


def svm_capabilities(device: Any) -> int:
    return 0 if device.version.startswith("OpenCL 1.") else query(device, "svm_capabilities") or 0


def has_svm(device: Any) -> bool:
    return bool(svm_capabilities(device) & cl.device_svm_capabilities.COARSE_GRAIN_BUFFER)


def event_seconds(event: Any) -> float:
    """Wait for a command, and return its time by the device's clock: at least one tick."""
    event.wait()
    return max(int(event.profile.end - event.profile.start), 1) * 1e-9


class Runtime:
    """One device, ready to run kernels."""

    def __init__(self, index: int, device: Any) -> None:
        self.index = index
        self.device = device
        # Oclgrind claims every type at once.
        self.is_cpu = bool(device.type & cl.device_type.CPU and not device.type & cl.device_type.GPU)
        self.context = cl.Context([device])
        self.queue = self.new_queue()
        self._programs: dict[tuple[str, ...], dict[str, Any]] = {}

    def new_queue(self) -> Any:
        return cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def build(self, source: str, *options: str) -> dict[str, Any]:
        """Return a source's kernels by name."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # raised for any text in the build log
            program = cl.Program(self.context, source).build(list(options))
        return {kernel.function_name: kernel for kernel in program.all_kernels()}

    def kernels(self, *files: str) -> dict[str, Any]:
        """Build some of this package's .cl files as one program, once. Return its kernels by name."""
        if files not in self._programs:
            source = "\n".join(resources.files(__package__).joinpath(file).read_text() for file in files)
            self._programs[files] = self.build(source)
        return self._programs[files]

    def group_size(self, kernel: Any, wanted: int) -> int:
        """Return the largest power of two, up to `wanted`, that a work-group of this kernel may have."""
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        return 1 << int(min(wanted, allowed, self.device.max_work_item_sizes[0])).bit_length() - 1

    def launch(self, kernel: Any, items: int, group: int, *arguments: Any) -> float:
        """Run a kernel to its end, and return its time on the device."""
        kernel.set_args(*arguments)
        return event_seconds(cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), (group,)))

    def fit(self, size_bytes: int, unit_bytes: int) -> int:
        """Round a buffer's size down to whole units, at least one, and check that the device allows it."""
        size_bytes = max(size_bytes - size_bytes % unit_bytes, unit_bytes)
        if size_bytes > (most := self.device.max_mem_alloc_size):
            raise UnavailableError(
                f"opencl{self.index} allows buffers of up to {wording.size(most)}, "
                f"not {wording.size(size_bytes)}: give a smaller --size"
            )
        return size_bytes


@cache
def open_device(index: int) -> Runtime:
    """Return a device's runtime. It stays open, so that later tasks need not build its kernels again."""
    devices = all_devices()
    if not 0 <= index < len(devices):
        raise UnavailableError(f"there is no opencl{index}: hopmap bench --list shows the devices")
    return Runtime(index, devices[index])
