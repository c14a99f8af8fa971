"""The worker process for HIP."""

from hopmap.native.gpu.symbols import HIP
from hopmap.native.gpu.worker import Worker


def main() -> None:
    Worker(HIP).serve()
