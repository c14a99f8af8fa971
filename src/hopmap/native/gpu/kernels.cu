// Bandwidth kernels for NVRTC and hiprtc. They include nothing, and use no barriers or shared memory.
// Each works with any grid, and its first parameter is what it writes.

typedef unsigned long long u64;

// 16 bytes is the widest access that every GPU has.
struct alignas(16) Cell { u64 a, b; };
struct alignas(16) Pair { double x, y; };

#define INLINE static __device__ inline

INLINE u64 thread() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u64 threads() { return (u64)gridDim.x * blockDim.x; }

// pattern.py knows the sum of these. The square shows a walk that visits one cell twice and misses another.
INLINE Cell cell(u64 i) {
    u64 a = i + 0x9E3779B97F4A7C15ull;
    return Cell{a, a * a};
}

// Each walk visits every index below n once, over all threads.

// Neighbouring threads take neighbouring cells, four at a time so that several loads are in flight.
template <class Visit> INLINE void coalesced(u64 n, Visit visit) {
    u64 i = thread(), step = threads();
    for (; i + 3 * step < n; i += 4 * step) {
        visit(i);
        visit(i + step);
        visit(i + 2 * step);
        visit(i + 3 * step);
    }
    for (; i < n; i += step) visit(i);
}

// Each thread has a contiguous share of its own.
template <class Visit> INLINE void uncoalesced(u64 n, Visit visit) {
    u64 share = (n + threads() - 1) / threads(), first = thread() * share;
    for (u64 i = first; i < first + share && i < n; i++) visit(i);
}

// Neighbouring threads are 256 bytes apart.
template <class Visit> INLINE void strided(u64 n, Visit visit) {
    const u64 stride = 16;
    for (u64 column = 0; column < stride; column++)
        for (u64 i = thread() * stride + column; i < n; i += threads() * stride) visit(i);
}

// A permutation of the numbers with as many bits as n has. Those of n and above are passed over.
template <class Visit> INLINE void scattered(u64 n, Visit visit) {
    unsigned bits = 1;
    while ((1ull << bits) < n) bits++;
    u64 mask = (1ull << bits) - 1;
    coalesced(mask + 1, [&](u64 i) {
        i = i * 0x2545F491u & mask;
        i ^= i >> (bits + 1) / 2;
        i = i * 0x9E3779B1u & mask;
        if (i < n) visit(i);
    });
}

#define READ(walk)                                   \
    u64 sum = 0;                                     \
    walk(n, [&](u64 i) {                             \
        Cell value = cells[i];                       \
        sum += value.a + value.b;                    \
    });                                              \
    sums[thread()] = sum
#define WRITE(walk) walk(n, [&](u64 i) { cells[i] = cell(i); })

extern "C" __global__ void coalesced_read(u64 *sums, const Cell *cells, u64 n) { READ(coalesced); }
extern "C" __global__ void uncoalesced_read(u64 *sums, const Cell *cells, u64 n) { READ(uncoalesced); }
extern "C" __global__ void strided_read(u64 *sums, const Cell *cells, u64 n) { READ(strided); }
extern "C" __global__ void random_read(u64 *sums, const Cell *cells, u64 n) { READ(scattered); }

extern "C" __global__ void coalesced_write(Cell *cells, u64 n) { WRITE(coalesced); }
extern "C" __global__ void uncoalesced_write(Cell *cells, u64 n) { WRITE(uncoalesced); }
extern "C" __global__ void strided_write(Cell *cells, u64 n) { WRITE(strided); }
extern "C" __global__ void random_write(Cell *cells, u64 n) { WRITE(scattered); }

// The checks count the right cells, so that one which never ran cannot pass.
extern "C" __global__ void count_cells(u64 *counts, const Cell *cells, u64 n) {
    u64 right = 0;
    for (u64 i = thread(); i < n; i += threads()) right += cells[i].a == cell(i).a && cells[i].b == cell(i).b;
    counts[thread()] = right;
}

// Whole numbers, so the triad is exact however it is rounded.
INLINE Pair pair(u64 i, u64 scale) { return Pair{(double)(scale * (2 * i + 1)), (double)(scale * (2 * i + 2))}; }

extern "C" __global__ void fill_pairs(Pair *pairs, u64 n, u64 scale) {
    for (u64 i = thread(); i < n; i += threads()) pairs[i] = pair(i, scale);
}

extern "C" __global__ void count_pairs(u64 *counts, const Pair *pairs, u64 n, u64 scale) {
    u64 right = 0;
    for (u64 i = thread(); i < n; i += threads())
        right += pairs[i].x == pair(i, scale).x && pairs[i].y == pair(i, scale).y;
    counts[thread()] = right;
}

extern "C" __global__ void triad(Pair *__restrict__ a, const Pair *__restrict__ b, const Pair *__restrict__ c, u64 n) {
    for (u64 i = thread(); i < n; i += threads()) {
        Pair left = b[i], right = c[i];
        a[i] = Pair{left.x + 3 * right.x, left.y + 3 * right.y};
    }
}

extern "C" __global__ void copy_bytes(Cell *__restrict__ to, const Cell *__restrict__ from, u64 bytes) {
    u64 n = bytes / sizeof(Cell), i = thread(), step = threads();
    for (; i + 3 * step < n; i += 4 * step) {
        Cell p = from[i], q = from[i + step], r = from[i + 2 * step], s = from[i + 3 * step];
        to[i] = p;
        to[i + step] = q;
        to[i + 2 * step] = r;
        to[i + 3 * step] = s;
    }
    for (; i < n; i += step) to[i] = from[i];
    for (i = n * sizeof(Cell) + thread(); i < bytes; i += step) ((char *)to)[i] = ((const char *)from)[i];
}
