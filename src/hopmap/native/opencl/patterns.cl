/* Four orders in which to touch each of `count` uint4 elements once. `count` is a multiple of EACH. */

#define EACH 16u /* elements for a work-item; also the stride */

/* A work-group takes a tile, and in each turn its items take neighbouring places. */
uint coalesced(uint turn, uint count)
{
    return (get_group_id(0) * EACH + turn) * get_local_size(0) + get_local_id(0);
}

/* Each item takes a stretch of its own, so neighbouring items are 256 bytes apart. */
uint uncoalesced(uint turn, uint count)
{
    return get_global_id(0) * EACH + turn;
}

/* One element in every 256 bytes, through the whole buffer; then the next of each. Unlike in an uncoalesced
 * walk, the rest of a cache line is wanted only long after it was fetched. */
uint strided(uint turn, uint count)
{
    const uint place = coalesced(turn, count), rows = count / EACH;
    return place < count ? place % rows * EACH + place / rows : count;
}

/* Each step is a bijection on numbers of `bits` bits. Repeating it until the result is in range
 * gives a permutation of any count, without a table that would itself have to be read. */
uint random(uint turn, uint count)
{
    uint at = coalesced(turn, count);
    if (at >= count)
        return count;
    const uint bits = 32 - clz(count - 1), mask = 0xFFFFFFFFu >> (32 - bits);
    do {
        at = (at * ODD + 1) & mask;
        at ^= at >> (bits / 2);
        at = (at * 0x85EBCA6Bu) & mask;
        at ^= at >> (bits / 2);
    } while (at >= count);
    return at;
}

#define PATTERN(walk)                                                                                   \
    kernel void walk##_read(global const uint4 *restrict source, uint count, global uint *restrict sums) \
    {                                                                                                   \
        uint4 sum = 0;                                                                                  \
        _Pragma("unroll") for (uint turn = 0; turn < EACH; turn++) {                                    \
            const uint at = walk(turn, count);                                                          \
            if (at < count)                                                                             \
                sum += source[at];                                                                      \
        }                                                                                               \
        sums[get_global_id(0)] = TOTAL4(sum);                                                           \
    }                                                                                                   \
    kernel void walk##_write(global uint4 *target, uint count, uint offset)                             \
    {                                                                                                   \
        _Pragma("unroll") for (uint turn = 0; turn < EACH; turn++) {                                    \
            const uint at = walk(turn, count);                                                          \
            if (at < count)                                                                             \
                target[at] = DATA(4, at, offset);                                                       \
        }                                                                                               \
    }

PATTERN(coalesced)
PATTERN(uncoalesced)
PATTERN(strided)
PATTERN(random)

kernel void triad(global float4 *restrict a, global const float4 *restrict b, global const float4 *restrict c,
                  uint count, float scalar)
{
    const uint at = get_global_id(0);
    if (at < count)
        a[at] = b[at] + scalar * c[at];
}
