"""The worker process for CUDA."""

from hopmap.native.gpu.symbols import CUDA
from hopmap.native.gpu.worker import Worker


def main() -> None:
    Worker(CUDA).serve()
