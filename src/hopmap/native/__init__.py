"""The only code that loads a shared library: hopmap's own kernels, and vendors' libraries."""
