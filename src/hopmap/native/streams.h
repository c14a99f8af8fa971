/* The four streaming kernels, for one instruction set. kernels.c includes this once for each, with:
 *
 *   NAME(x)            x with the instruction set's suffix
 *   TARGET             the function attribute that enables the instruction set
 *   WIDTH              bytes in a vector
 *   STREAM_STORE(p, v) a store that bypasses the cache
 *
 * One core is limited by how many cache misses it keeps in flight, and the hardware prefetcher runs
 * only so far ahead of each stream. So an array is walked as several streams at once. How many is best
 * depends on the chip, and Python picks by trial.
 */

typedef double NAME(reals) __attribute__((vector_size(WIDTH)));
typedef uint64_t NAME(words) __attribute__((vector_size(WIDTH)));

#define REALS NAME(reals)
#define WORDS NAME(words)
#define PER_STEP (STEP / WIDTH)

/* `test`, `streams` and `bypass` are constants at every call, so each call compiles to its own loop. */
TARGET static inline __attribute__((always_inline)) uint64_t NAME(walk)(
    const struct hm_part *part, const int test, const int streams, const int bypass, size_t ahead, double scalar)
{
    /* Streams of equal, power-of-two length would fight over the same cache sets and DRAM banks. */
    size_t steps = part->bytes / STEP, each = steps / streams;
    if (streams > 1 && each > 1024)
        each -= (each - SKEW / STEP) % (4 * SKEW_PERIOD / STEP);
    const size_t stride = each * PER_STEP;
    REALS *restrict a = part->a;
    const REALS *restrict b = part->b, *restrict c = part->c;
    const REALS s = (REALS){0} + scalar;
    WORDS sums[PER_STEP] = {{0}};

#define ONE_STEP(at, stream)                                                                \
    do {                                                                               \
        if (ahead && test != WRITE)                                                    \
            for (int line = 0; line < STEP; line += LINE) {                            \
                __builtin_prefetch((const char *)(b + (at)) + ahead + line);           \
                if (test == TRIAD)                                                     \
                    __builtin_prefetch((const char *)(c + (at)) + ahead + line);       \
            }                                                                          \
        _Pragma("GCC unroll 16") for (int v = 0; v < PER_STEP; v++) {                  \
            const size_t n = (at) + v;                                                 \
            if (test == READ) {                                                        \
                sums[v] += (WORDS)b[n];                                                \
                continue;                                                              \
            }                                                                          \
            const REALS value = test == WRITE ? s : test == COPY ? b[n] : b[n] + s * c[n]; \
            if (bypass == ALL || (bypass == MOST && (stream)))                               \
                STREAM_STORE(a + n, value);                                            \
            else                                                                       \
                a[n] = value;                                                          \
        }                                                                              \
    } while (0)

    for (size_t i = 0; i < stride; i += PER_STEP) {
#pragma GCC unroll 8
        for (int stream = 0; stream < streams; stream++)
            ONE_STEP(stream * stride + i, stream);
    }
    for (size_t i = streams * stride; i < steps * PER_STEP; i += PER_STEP)
        ONE_STEP(i, 0);
#undef ONE_STEP

    if (test != READ)
        return 0;
    for (int v = 1; v < PER_STEP; v++)
        sums[0] += sums[v];
    uint64_t sum = 0;
    for (int lane = 0; lane < WIDTH / 8; lane++)
        sum += sums[0][lane];
    return sum;
}

#define BY_STREAMS(test, bypass)                                                       \
    (job->streams == 1   ? NAME(walk)(part, test, 1, bypass, ahead, job->scalar)       \
     : job->streams == 2 ? NAME(walk)(part, test, 2, bypass, ahead, job->scalar)       \
     : job->streams == 4 ? NAME(walk)(part, test, 4, bypass, ahead, job->scalar)       \
                         : NAME(walk)(part, test, 8, bypass, ahead, job->scalar))
#define BY_STORE(test) \
    (job->bypass == ALL ? BY_STREAMS(test, ALL) : job->bypass == MOST ? BY_STREAMS(test, MOST) : BY_STREAMS(test, NONE))

TARGET static __attribute__((noinline)) uint64_t NAME(stream)(const struct hm_job *job, const struct hm_part *part)
{
    const size_t ahead = job->prefetch_bytes;
    switch (job->test) {
    case READ:
        return BY_STREAMS(READ, NONE);
    case WRITE:
        return BY_STORE(WRITE);
    case COPY:
        return BY_STORE(COPY);
    default:
        return BY_STORE(TRIAD);
    }
}

#undef BY_STORE
#undef BY_STREAMS
#undef PER_STEP
#undef WORDS
#undef REALS
#undef NAME
#undef TARGET
#undef WIDTH
#undef STREAM_STORE
