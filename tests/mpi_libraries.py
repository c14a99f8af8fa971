"""How to start a job under each of Debian's two MPIs."""

LAUNCHERS = {
    "mpich": ["mpiexec.mpich", "-launcher", "fork", "-iface", "lo"],
    "openmpi": ["mpirun.openmpi", "--oversubscribe"],
}
