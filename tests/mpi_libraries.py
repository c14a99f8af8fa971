"""Makes mpi4py's wheel use one of Debian's two MPIs."""

import subprocess
from pathlib import Path

LAUNCHERS = {
    "mpich": ["mpiexec.mpich", "-launcher", "fork", "-iface", "lo"],
    "openmpi": ["mpirun.openmpi", "--oversubscribe"],
}


def selection(mpi, folder):
    """Return the variables. The wheel asks for libmpi.so.12, which Debian calls libmpich.so.12."""
    link = Path(folder, "libmpi.so.12")
    if mpi == "mpich" and not link.is_symlink():
        link.symlink_to(subprocess.check_output(["cc", "-print-file-name=libmpich.so.12"], text=True).strip())
    return {"MPI4PY_MPIABI": mpi, "LD_LIBRARY_PATH": str(folder)}
