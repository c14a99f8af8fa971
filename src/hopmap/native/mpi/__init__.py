"""The only code that uses mpi4py. It runs inside the ranks, since a child process is no part of the job."""
