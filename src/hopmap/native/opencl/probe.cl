// OpenCL's side of probe_work.h.

#define PROBE_FUNCTION static inline
#define PROBE_GLOBAL __global
#define PROBE_OR atomic_or
#define PROBE_ADD atomic_add
#define PROBE_FMA fma
#define PROBE_ASM __asm__

#include "probe_work.h"

__kernel void probe(__global Record *records, __global const Job *job, __global const hopmap_u64 *keys,
                    __global unsigned *queue, __global unsigned *scratch, hopmap_u64 base) {
    __local hopmap_u64 share[1];  // an array, or clang warns that only one lane sets it
    if (get_local_id(0) == 0) share[0] = probe_claim(*job, keys, queue, base + get_group_id(0));
    barrier(CLK_LOCAL_MEM_FENCE);
    probe_share(*job, records, share[0], scratch, get_group_id(0), get_local_id(0), get_local_size(0));
}
