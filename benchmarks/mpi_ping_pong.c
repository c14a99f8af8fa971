// A plain ping-pong between two ranks. Prints the median one-way time in seconds. Usage: BYTES ROUND_TRIPS
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PASSES = 15, HUGE_PAGE = 2 << 20 };

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

// On huge pages, as hopmap's are: otherwise the comparison would be one of page sizes.
static char *buffer(size_t size) {
    size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    char *memory = aligned_alloc(HUGE_PAGE, size);
    madvise(memory, size, MADV_HUGEPAGE);
    return memset(memory, 1, size);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, size = atoi(argv[1]), trips = atoi(argv[2]);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    char *out = buffer(size), *in = buffer(size);
    double seconds[PASSES + 1];
    for (int pass = 0; pass <= PASSES; pass++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        for (int trip = 0; trip < trips; trip++) {
            if (rank == 0) MPI_Send(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(in, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == 1) MPI_Send(out, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
        seconds[pass] = (MPI_Wtime() - start) / (2 * trips);
    }
    qsort(seconds + 1, PASSES, sizeof *seconds, ascending);  // the first pass is the warm-up
    if (rank == 0) printf("%.9g\n", seconds[1 + PASSES / 2]);
    return MPI_Finalize();
}
