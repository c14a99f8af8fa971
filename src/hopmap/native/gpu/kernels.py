"""The bandwidth kernels of kernels.cu, and the grids that they run on."""

from importlib import resources

from hopmap.native.gpu.runtime import Runtime

CELL_BYTES = 16
BLOCK_THREADS = 256
_BLOCKS_PER_UNIT = 16


def source() -> str:
    return resources.files("hopmap.native.gpu").joinpath("kernels.cu").read_text()


def blocks(runtime: Runtime, device: int, cells: int) -> int:
    """Return how many blocks fill a device. A unit holds eight at once; with more, no unit idles at the end."""
    return max(1, min(runtime.attribute(device, "units") * _BLOCKS_PER_UNIT, -(-cells // BLOCK_THREADS)))


def describe(block_count: int) -> str:
    return f"{block_count} x {BLOCK_THREADS} threads, {CELL_BYTES} bytes an access"
