// The compute-unit probe, in what OpenCL C, CUDA and HIP have in common. probing.py is the host's side.
// probe.cl and probe.cu spell what differs, and hold the kernel itself. hopmap_units.h comes before all.

// Every lane ORs its answer, and the answer's complement, into these: one wrong bit in one lane shows.
typedef struct { unsigned ones, zeros; } Answer;
typedef struct { hopmap_u64 first, last, ticks; Answer arithmetic, memory; } Record;

// The constants come from the host, so that a compiler cannot do the work in the device's place.
typedef struct {
    unsigned items, share, rounds, cell_count, seed, multiplier, step, drift, factor_mask, key_count;
} Job;

// Returns 0 where no clock is known.
PROBE_FUNCTION hopmap_u64 probe_clock(void) {
#if defined(__GFX11__) || defined(__GFX12__)
    return __builtin_amdgcn_s_sendmsg_rtnl(0x83);  // the real-time counter: the cycle counter may have only 20 bits
#elif defined(__GFX8__) || defined(__GFX9__) || defined(__GFX10__)
    return __builtin_amdgcn_s_memrealtime();
#elif defined(__CUDA_ARCH__) || defined(__NVPTX__) || defined(__NV_CL_C_VERSION)
    hopmap_u64 now;
    PROBE_ASM volatile("mov.u64 %0, %%clock64;" : "=l"(now) : : "memory");
    return now;
#elif defined(__x86_64__) && defined(__clang__)
    return __builtin_readcyclecounter();
#else
    return 0;
#endif
}

PROBE_FUNCTION void probe_answer(PROBE_GLOBAL Answer *answer, unsigned value) {
    PROBE_OR(&answer->ones, value);
    PROBE_OR(&answer->zeros, ~value);
}

// Returns which share of the items is this group's. One beyond the end means none.
PROBE_FUNCTION hopmap_u64 probe_claim(Job job, PROBE_GLOBAL const hopmap_u64 *keys, PROBE_GLOBAL unsigned *queue,
                                      hopmap_u64 group) {
    if (!job.key_count) return group;
    hopmap_u64 here = hopmap_unit_key(hopmap_unit_id());
    for (unsigned i = 0; i < job.key_count; i++)
        if (keys[i] == here) return PROBE_ADD(queue, 1u);
    return job.items;
}

// Lanes work on different numbers, and take the difference out at the end, so that all give the same answers.
PROBE_FUNCTION void probe_item(Job job, PROBE_GLOBAL Record *record, unsigned item,
                               PROBE_GLOBAL volatile unsigned *cells, unsigned lane, unsigned lanes) {
    hopmap_u64 first = hopmap_unit_id(), began = probe_clock();
    unsigned start = job.seed + item * job.step, own = start + lane * job.multiplier, x = own, sum = start;
    for (unsigned i = 0; i < job.cell_count; i++) cells[i * lanes + lane] = own ^ (i * job.step);
    for (unsigned i = 0; i < job.rounds; i++) {
        // The factors are small enough for a float to be exact, so this adds 0 unless one of the two is wrong.
        unsigned a = (x >> 21) & job.factor_mask, b = (x >> 10) & job.factor_mask;
        x = x * job.multiplier + job.step + ((unsigned)PROBE_FMA((float)a, (float)b, (float)a) - (a * b + a));
        unsigned at = (i & (job.cell_count - 1)) * lanes + lane;
        cells[at] = cells[at] + job.step;
    }
    for (unsigned i = 0; i < job.cell_count; i++) sum += cells[i * lanes + lane] - (own ^ (i * job.step));
    probe_answer(&record->arithmetic, x - lane * job.drift);
    probe_answer(&record->memory, sum);
    if (lane == 0) {
        record->ticks = probe_clock() - began;
        record->first = first;
        record->last = hopmap_unit_id();
    }
}

PROBE_FUNCTION void probe_share(Job job, PROBE_GLOBAL Record *records, hopmap_u64 share, PROBE_GLOBAL unsigned *scratch,
                                unsigned group, unsigned lane, unsigned lanes) {
    for (hopmap_u64 item = share * job.share; item < (share + 1) * job.share && item < job.items; item++)
        probe_item(job, records + item, (unsigned)item, scratch + group * lanes * job.cell_count, lane, lanes);
}
