/* Which physical compute unit runs this code? For OpenCL C, HIP and CUDA. Part of hopmap; MIT licence.
 *
 *   hopmap_u64 hopmap_unit_id(void)             the raw id, for Python's hopmap.decode_unit(); never 0
 *   hopmap_u64 hopmap_unit_key(hopmap_u64 raw)  equal for two ids exactly when they name the same unit
 *
 * Bits 47:40 of an id say which layout bits 39:0 have, so decoding needs no knowledge of the device.
 *
 * Only Intel's OpenCL runtimes need a build option, -DHOPMAP_INTEL_GPU or -DHOPMAP_INTEL_CPU:
 * both compile to SPIR, which does not say what will run it.
 */
#ifndef HOPMAP_UNITS_H
#define HOPMAP_UNITS_H

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
typedef ulong hopmap_u64;
#else
typedef unsigned long long hopmap_u64;
#endif

#if defined(__HIP__) || defined(__CUDA__)
#define HOPMAP_FUNCTION __attribute__((device)) inline
#elif defined(__CUDACC__)
#define HOPMAP_FUNCTION __device__ inline
#else
#define HOPMAP_FUNCTION static inline __attribute__((unused))
#endif

/* Saved ids hold these numbers, so none may change. */
#define HOPMAP_LAYOUT_CPU 1
#define HOPMAP_LAYOUT_NVIDIA 2
#define HOPMAP_LAYOUT_MALI 3
#define HOPMAP_LAYOUT_INTEL 4
#define HOPMAP_LAYOUT_GFX8 5
#define HOPMAP_LAYOUT_GFX908 6
#define HOPMAP_LAYOUT_GFX942 7
#define HOPMAP_LAYOUT_GFX10 8
#define HOPMAP_LAYOUT_GFX11 9
#define HOPMAP_TAGGED(layout, bits) ((hopmap_u64)(layout) << 40 | (hopmap_u64)(bits))

/* All 32 bits of an AMD hardware register. A number means different registers on different chips, and a
 * wrong one assembles without complaint. Hence the targets below are listed one by one. */
#define HOPMAP_AMD_REGISTER(number) ((hopmap_u64)(unsigned)__builtin_amdgcn_s_getreg(31 << 11 | (number)))
#define HOPMAP_HW_ID HOPMAP_AMD_REGISTER(4)
#define HOPMAP_XCC_ID HOPMAP_AMD_REGISTER(20)
#define HOPMAP_HW_ID1 HOPMAP_AMD_REGISTER(23)

#if defined(HOPMAP_INTEL_GPU)
uint __attribute__((overloadable)) intel_get_slice_id(void);
uint __attribute__((overloadable)) intel_get_dual_subslice_id(void);
uint __attribute__((overloadable)) intel_get_subslice_id(void);
uint __attribute__((overloadable)) intel_get_eu_id(void);
uint __attribute__((overloadable)) intel_get_eu_thread_id(void);
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) {
    hopmap_u64 bits = intel_get_slice_id() & 0xff;
    bits = bits << 8 | (intel_get_dual_subslice_id() & 0xff);
    bits = bits << 8 | (intel_get_subslice_id() & 0xff);
    bits = bits << 8 | (intel_get_eu_id() & 0xff);
    bits = bits << 8 | (intel_get_eu_thread_id() & 0xff);
    return HOPMAP_TAGGED(HOPMAP_LAYOUT_INTEL, bits);
}

#elif defined(HOPMAP_INTEL_CPU)
/* This runtime refuses inline assembly but links to the C library. PoCL does the opposite. */
int sched_getcpu(void);
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) { return HOPMAP_TAGGED(HOPMAP_LAYOUT_CPU, sched_getcpu()); }

#elif defined(__HIP__) && !defined(__HIP_DEVICE_COMPILE__)
/* The host's pass parses kernels but makes no code of them. */
__attribute__((device)) hopmap_u64 hopmap_unit_id(void);

#elif defined(__gfx801__) || defined(__gfx802__) || defined(__gfx803__) || defined(__gfx805__) || \
    defined(__gfx810__) || defined(__gfx900__) || defined(__gfx902__) || defined(__gfx904__) ||   \
    defined(__gfx906__) || defined(__gfx909__) || defined(__gfx90c__) || defined(__gfx9_generic__)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) { return HOPMAP_TAGGED(HOPMAP_LAYOUT_GFX8, HOPMAP_HW_ID); }

#elif defined(__gfx908__) || defined(__gfx90a__)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) { return HOPMAP_TAGGED(HOPMAP_LAYOUT_GFX908, HOPMAP_HW_ID); }

#elif defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__) || \
    defined(__gfx9_4_generic__)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) {
    return HOPMAP_TAGGED(HOPMAP_LAYOUT_GFX942, (HOPMAP_XCC_ID & 0xf) << 32 | HOPMAP_HW_ID);
}

#elif defined(__gfx1010__) || defined(__gfx1011__) || defined(__gfx1012__) || defined(__gfx1013__) || \
    defined(__gfx1030__) || defined(__gfx1031__) || defined(__gfx1032__) || defined(__gfx1033__) ||   \
    defined(__gfx1034__) || defined(__gfx1035__) || defined(__gfx1036__) ||                           \
    defined(__gfx10_1_generic__) || defined(__gfx10_3_generic__)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) { return HOPMAP_TAGGED(HOPMAP_LAYOUT_GFX10, HOPMAP_HW_ID1); }

#elif defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) || defined(__gfx1103__) || \
    defined(__gfx1150__) || defined(__gfx1151__) || defined(__gfx1152__) || defined(__gfx1153__) ||   \
    defined(__gfx1200__) || defined(__gfx1201__) || defined(__gfx11_generic__) || defined(__gfx12_generic__)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) { return HOPMAP_TAGGED(HOPMAP_LAYOUT_GFX11, HOPMAP_HW_ID1); }

#elif defined(__AMDGCN__) || defined(__HIP__)
/* This must precede the CPUs: HIP defines the host's macros in device code too. */
#error "hopmap_units.h does not know the id register of this AMD target: it covers gfx801 to gfx1201"

#elif defined(__CUDACC__) || defined(__CUDA__) || defined(__NVPTX__) || defined(__NV_CL_C_VERSION) || \
    defined(cl_nv_pragma_unroll)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) {
    unsigned sm;
#ifdef __CUDACC__ /* NVRTC knows only this spelling, and OpenCL C only the other. */
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
#else
    __asm__ volatile("mov.u32 %0, %%smid;" : "=r"(sm));
#endif
    return HOPMAP_TAGGED(HOPMAP_LAYOUT_NVIDIA, sm);
}

#elif defined(cl_arm_core_id)
#pragma OPENCL EXTENSION cl_arm_core_id : enable
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) { return HOPMAP_TAGGED(HOPMAP_LAYOUT_MALI, arm_get_core_id()); }

#elif defined(__linux__) && defined(__x86_64__)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) {
    unsigned low, high, aux; /* Linux keeps the CPU's number in the low 12 bits of TSC_AUX. */
    __asm__ volatile("rdtscp" : "=a"(low), "=d"(high), "=c"(aux));
    return HOPMAP_TAGGED(HOPMAP_LAYOUT_CPU, aux & 0xfff);
}

#elif defined(__linux__) && defined(__aarch64__)
HOPMAP_FUNCTION hopmap_u64 hopmap_unit_id(void) {
    unsigned cpu = ~0u; /* getcpu(&cpu, 0, 0). If it fails, this is no CPU's number, and decoding says so. */
    __asm__ volatile("mov x0, %0\n\tmov x1, xzr\n\tmov x2, xzr\n\tmov x8, #168\n\tsvc #0"
                     :
                     : "r"(&cpu)
                     : "x0", "x1", "x2", "x8", "memory");
    return HOPMAP_TAGGED(HOPMAP_LAYOUT_CPU, cpu);
}

#else
#error "hopmap_units.h does not know this target. On Intel's OpenCL, build with -DHOPMAP_INTEL_GPU or -DHOPMAP_INTEL_CPU"
#endif

HOPMAP_FUNCTION hopmap_u64 hopmap_unit_key(hopmap_u64 raw) {
    hopmap_u64 layout = raw >> 40, unit = 0xffffffff;
    if (layout == HOPMAP_LAYOUT_INTEL) unit = 0xffffffff00;
    if (layout == HOPMAP_LAYOUT_GFX8) unit = 0x7f00;
    if (layout == HOPMAP_LAYOUT_GFX908) unit = 0xff00;
    if (layout == HOPMAP_LAYOUT_GFX942) unit = 0xf00007f00;
    if (layout == HOPMAP_LAYOUT_GFX10) unit = 0xd3c00;
    if (layout == HOPMAP_LAYOUT_GFX11) unit = 0x1d3c00;
    return HOPMAP_TAGGED(layout, raw & unit);
}

#endif
