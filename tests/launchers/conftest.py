import tempfile
from pathlib import Path

import pytest

from tests.launchers.cluster import Network, start_slurm
from tests.support import need


@pytest.fixture(scope="session")
def network():
    for program in ("unshare", "nsenter", "ip", "taskset", "numactl"):
        need(program)
    # munged wants a short path that everyone may search, which pytest's folders are not.
    with tempfile.TemporaryDirectory(prefix="hopmap-") as folder:
        Path(folder).chmod(0o755)
        private = Network(Path(folder))
        try:
            if not private.ready:
                pytest.skip("this user may not make network and PID namespaces")
            yield private
        finally:
            private.close()


@pytest.fixture(scope="session")
def slurm(network):
    for program in ("munged", "mungekey", "slurmctld", "slurmd", "srun", "salloc"):
        need(program)
    start_slurm(network)
    return network
