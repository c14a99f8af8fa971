// What a kernel source needs to compile for the host. Threads run one after another, so barriers cannot work.
#include <type_traits>
#include <utility>

struct Launch { unsigned blocks, threads, units; const unsigned long long *values; };
struct Entry {
    int count;
    unsigned char sizes[16];
    bool pointers[16];
    void (*run)(Launch);
};

#ifdef KERNEL_SIDE
#define __global__
#define __device__

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx, blockDim, gridDim;
static unsigned unit_count;

// The unit (SM or CU) that runs this block, under HIP's name for it. Blocks are dealt out in turn.
static inline unsigned __smid() { return blockIdx.x % unit_count; }

template <class... A, std::size_t... I> static void run_grid(void (*kernel)(A...), Launch launch, std::index_sequence<I...>) {
    gridDim = {launch.blocks, 1, 1}, blockDim = {launch.threads, 1, 1}, unit_count = launch.units;
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) kernel(*(const A *)(launch.values + I)...);
}

template <auto kernel, class... A> static constexpr Entry entry(void (*)(A...)) {
    auto run = [](Launch launch) { run_grid(kernel, launch, std::index_sequence_for<A...>()); };
    return {sizeof...(A), {sizeof(A)...}, {std::is_pointer_v<A>...}, run};
}

#define ENTRY(name) extern "C" const Entry entry_##name = entry<name>(name);
#endif
