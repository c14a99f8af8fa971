"""CUDA and HIP from one code path: two symbol tables, one layer over them, and one kernel source."""
