// What a kernel source needs to compile for the host. Threads run one after another, so a barrier
// works only where the first thread writes and the others read.
#include <type_traits>
#include <utility>

struct Unit { unsigned number; bool wrong, slow; };
struct Launch { unsigned blocks, threads, unit_count; const Unit *units; const unsigned long long *values; };
struct Entry {
    int count;
    unsigned char sizes[16];
    bool pointers[16];
    void (*run)(Launch);
};

#ifdef KERNEL_SIDE
#define __global__
#define __device__
#define __shared__ static
#define __syncthreads()

struct Index { unsigned x, y, z; };
static Index threadIdx, blockIdx, blockDim, gridDim;
static Unit running_unit;
static unsigned long long unit_clock;

// The unit (SM or CU) that runs this block, under HIP's name for it. Blocks are dealt out in turn.
static inline unsigned __smid() { return running_unit.number; }

// What the PTX in a source is replaced by.
static inline unsigned ptx_smid() { return __smid(); }
static inline unsigned long long ptx_clock64() { return unit_clock; }

// gfx942's HW_ID and XCC_ID, with 38 units to a die. The queue and wave fields vary, as they do on a chip.
static inline unsigned __builtin_amdgcn_s_getreg(unsigned operand) {
    unsigned die = __smid() / 38, engine = __smid() % 38 % 4, cu = __smid() % 38 / 4, turn = blockIdx.x / 3;
    if (operand == 0xF804) return turn % 8 << 24 | engine << 13 | cu << 8 | turn % 4 << 4 | turn % 7;
    if (operand == 0xF814) return die;
    __builtin_trap();
}
static inline unsigned long long __builtin_amdgcn_s_memrealtime() { return unit_clock; }

// The one instruction that takes a unit's time, and that a faulty unit gets wrong.
static inline float fmaf(float a, float b, float c) {
    unit_clock += running_unit.slow ? 12 : 4;
    return a * b + c + running_unit.wrong;
}

static inline unsigned atomicOr(unsigned *word, unsigned value) { return std::exchange(*word, *word | value); }
static inline unsigned atomicAdd(unsigned *word, unsigned value) { return std::exchange(*word, *word + value); }

template <class... A, std::size_t... I> static void run_grid(void (*kernel)(A...), Launch launch, std::index_sequence<I...>) {
    gridDim = {launch.blocks, 1, 1}, blockDim = {launch.threads, 1, 1};
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        running_unit = launch.units[blockIdx.x % launch.unit_count];
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) kernel(*(const A *)(launch.values + I)...);
    }
}

template <auto kernel, class... A> static constexpr Entry entry(void (*)(A...)) {
    auto run = [](Launch launch) { run_grid(kernel, launch, std::index_sequence_for<A...>()); };
    return {sizeof...(A), {sizeof(A)...}, {std::is_pointer_v<A>...}, run};
}

#define ENTRY(name) extern "C" const Entry entry_##name = entry<name>(name);
#endif
