/* Sums a million numbers across all ranks. Rank 0 then prints the result, and where each rank was. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { COUNT = 1000000, LINE = 200, MAX_RANKS = 16 };

static long own[COUNT], sums[COUNT];

int main(int argc, char **argv) {
    int rank, size;
    char host[64], line[LINE], lines[MAX_RANKS][LINE];
    cpu_set_t cpus;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < COUNT; i++) own[i] = (long)(rank + 1) * (i + 1);
    MPI_Allreduce(own, sums, COUNT, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);

    gethostname(host, sizeof host);
    sched_getaffinity(0, sizeof cpus, &cpus);
    snprintf(line, LINE, "%s %s uid=%d cpus=%d gpu=%s", getenv("NODEHOUSE_NODE"), host, getuid(), CPU_COUNT(&cpus),
             getenv("CUDA_VISIBLE_DEVICES"));
    MPI_Gather(line, LINE, MPI_CHAR, lines, LINE, MPI_CHAR, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("sum %ld\n", sums[COUNT - 1]);
        for (int i = 0; i < size; i++) puts(lines[i]);
        puts("the end");
        fflush(stdout);
    }
    return MPI_Finalize();
}
