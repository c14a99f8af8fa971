"""An MPI job of one process, which sends device memory to itself. If that crashes, nothing else is lost."""

import os
import resource
from typing import Any

from hopmap.native.gpu.resources import Scope
from hopmap.native.mpi import world
from hopmap.native.mpi.endpoints import DeviceEndpoint, find_runtime, host_can_read
from hopmap.native.serving import serve

_SIZE_BYTES = 1 << 20
# With these it would join the real job, as a second copy of the rank that started it.
_OF_THE_JOB = (
    "PMI_", "PMIX_", "SLURM", "FLUX_", "PALS_", "ALPS_", "JSM_", "HYDRA_", "MPI_LOCAL", "MPIRUN_", "MV2_COMM_",
    "PRTE_", "ORTE_", "OMPI_COMM_", "OMPI_APP_", "OMPI_UNIVERSE", "OMPI_FILE_", "OMPI_NUM_", "OMPI_FIRST_",
    "OMPI_MCA_ess", "OMPI_MCA_orte", "OMPI_MCA_pmix",
)  # fmt: skip


class _Trial:
    mpi: Any

    def start(self, index: int, folder: str) -> bool:
        """Return whether the CPU can read the device's memory. MPI's files go in `folder`."""
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for name in [name for name in os.environ if name.startswith(_OF_THE_JOB)]:
            del os.environ[name]
        os.environ.update(
            TMPDIR=folder, OMPI_MCA_ess_singleton_isolated="1"
        )  # Open MPI 4 then starts no daemon
        self.end = DeviceEndpoint(Scope(find_runtime()), index, _SIZE_BYTES)
        self.end.fill(_SIZE_BYTES, 0)
        self.end.clear(_SIZE_BYTES)
        if self.end.failure:
            raise self.end.failure
        self.mpi = world.start()
        return host_can_read(self.end.outgoing)

    def send(self) -> bool:
        outgoing, incoming = (
            [self.mpi.buffer.fromaddress(address, _SIZE_BYTES), self.mpi.BYTE]
            for address in (self.end.outgoing, self.end.incoming)
        )
        comm = self.mpi.COMM_WORLD
        self.mpi.Request.Waitall([comm.Irecv(incoming, 0), comm.Isend(outgoing, 0)])
        return self.end.holds(_SIZE_BYTES, 0)


def main() -> None:
    trial = _Trial()
    serve({"start": trial.start, "send": trial.send, "finish": lambda: trial.mpi.Finalize()})
