// CUDA's and HIP's side of probe_work.h.

#define PROBE_FUNCTION static __device__ inline
#define PROBE_GLOBAL
#define PROBE_OR atomicOr
#define PROBE_ADD atomicAdd
#define PROBE_FMA fmaf
#define PROBE_ASM asm

#include "probe_work.h"

extern "C" __global__ void probe(Record *records, const Job *job, const hopmap_u64 *keys, unsigned *queue,
                                 unsigned *scratch, hopmap_u64 base) {
    __shared__ hopmap_u64 share;
    if (threadIdx.x == 0) share = probe_claim(*job, keys, queue, base + blockIdx.x);
    __syncthreads();
    probe_share(*job, records, share, scratch, blockIdx.x, threadIdx.x, blockDim.x);
}
