/* The data that benchmarks move: word i is SCRAMBLE(i * ODD + offset). data.py is the host's side. */

#define ODD 0x9E3779B1u
#define SCRAMBLE(x) ((x) ^ ((x) >> 15))

#define LANES2 ((uint2)(0, 1))
#define LANES4 ((uint4)(0, 1, 2, 3))
#define LANES16 ((uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))

/* The vector of `width` words at index `at`. */
#define DATA(width, at, offset) SCRAMBLE(LANES##width * ODD + ((uint)(at) * (width * ODD) + (offset)))

/* Macros, since passing wide vectors to a function draws ABI warnings on x86. */
#define TOTAL2(v) ((v).s0 + (v).s1)
#define TOTAL4(v) (TOTAL2(v) + (v).s2 + (v).s3)
#define TOTAL16(v) (TOTAL4(v) + (v).s4 + (v).s5 + (v).s6 + (v).s7 + (v).s8 + (v).s9 \
                    + (v).sa + (v).sb + (v).sc + (v).sd + (v).se + (v).sf)
