/* Runs every kernel of every instruction set that this CPU has, where there is no Python to do it. */
#include "kernels.c"

#include <stdio.h>

int main(void)
{
    const size_t bytes = (1 << 20) + 3 * 1024;
    struct hm_part part = {aligned_alloc(4096, 2 << 20), aligned_alloc(4096, 2 << 20), aligned_alloc(4096, 2 << 20), .bytes = bytes};
    for (int isa = PORTABLE; isa <= AVX512; isa++) {
        if (!hm_supports(isa))
            continue;
        int right = 0;
        for (int test = READ; test <= TRIAD; test++)
            for (int streams = 1; streams <= 8; streams *= 2)
                for (int bypass = 0; bypass <= MOST; bypass++) {
                    const struct hm_job job = {RUN, test, isa, streams, bypass, 1024 * bypass, 1, 3.0};
                    const uint64_t sum = fill(&part), result = act(&job, &part);
                    right += test == READ ? result == sum : verify(&job, &part) == 0;
                }
        printf("isa %d: %d right\n", isa, right);
    }
    return 0;
}
