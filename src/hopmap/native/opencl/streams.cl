/* Read or write `count` vectors, each once, with any number of work-items. A read leaves one sum an item. */

/* Neighbouring items touch neighbouring vectors. A GPU merges those accesses; a CPU, which runs one item
 * to its end before the next, lands on a new page each time. Four a turn keep more loads in flight. */
#define INTERLEAVED(STEP)                                                \
    const ulong items = get_global_size(0);                              \
    ulong at = get_global_id(0);                                         \
    for (; at + 3 * items < count; at += 4 * items) {                    \
        STEP(at); STEP(at + items); STEP(at + 2 * items); STEP(at + 3 * items); \
    }                                                                    \
    for (; at < count; at += items)                                      \
        STEP(at);

#define OWN_CHUNK                                                        \
    const ulong each = (count + get_global_size(0) - 1) / get_global_size(0); \
    ulong at = min((ulong)get_global_id(0) * each, count);               \
    const ulong end = min(at + each, count);

/* Each item walks a stretch of its own. */
#define CHUNKED(STEP)                                                    \
    OWN_CHUNK                                                            \
    for (; at < end; at++)                                               \
        STEP(at);

/* The same in four streams, since a core's prefetcher runs only so far ahead of each. They start a quarter
 * of a page out of step, or they would fight over cache sets and all cross into a new page at once. */
#define CHUNKED4(STEP)                                                   \
    OWN_CHUNK                                                            \
    ulong gap = (end - at) / 4;                                          \
    if (gap > 256)                                                       \
        gap -= (gap - 17) % 64;                                          \
    for (const ulong stop = at + gap; at < stop; at++) {                 \
        STEP(at); STEP(at + gap); STEP(at + 2 * gap); STEP(at + 3 * gap); \
    }                                                                    \
    for (at += 3 * gap; at < end; at++)                                  \
        STEP(at);

#define ADD(at) sum += source[at]
#define READER(name, WALK, width)                                        \
    kernel void name(global const uint##width *restrict source, ulong count, global uint *restrict sums) \
    {                                                                    \
        uint##width sum = 0;                                             \
        WALK(ADD)                                                        \
        sums[get_global_id(0)] = TOTAL##width(sum);                      \
    }

#define PUT2(at) target[at] = DATA(2, at, offset)
#define PUT4(at) target[at] = DATA(4, at, offset)
#define PUT16(at) target[at] = DATA(16, at, offset)
#define WRITER(name, WALK, width, STEP)                                  \
    kernel void name(global uint##width *target, ulong count, uint offset) { WALK(STEP) }

READER(read_interleaved_2, INTERLEAVED, 2)
READER(read_interleaved_4, INTERLEAVED, 4)
READER(read_chunked_4, CHUNKED, 4)
READER(read_chunked_16, CHUNKED, 16)
READER(read_chunked_16_streams, CHUNKED4, 16)

WRITER(write_interleaved_2, INTERLEAVED, 2, PUT2)
WRITER(write_interleaved_4, INTERLEAVED, 4, PUT4)
WRITER(write_chunked_4, CHUNKED, 4, PUT4)
WRITER(write_chunked_16, CHUNKED, 16, PUT16)
WRITER(write_chunked_16_streams, CHUNKED4, 16, PUT16)

/* A store that bypasses the cache need not read the line first. */
#ifdef __has_builtin
#if __has_builtin(__builtin_nontemporal_store)
#define BYPASS4(at) __builtin_nontemporal_store(DATA(4, at, offset), target + (at))
#define BYPASS16(at) __builtin_nontemporal_store(DATA(16, at, offset), target + (at))
WRITER(write_interleaved_4_bypass, INTERLEAVED, 4, BYPASS4)
WRITER(write_chunked_16_bypass, CHUNKED, 16, BYPASS16)
#endif
#endif
