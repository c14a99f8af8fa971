"""The OpenCL back end. Call `binding.load()` before importing a module that needs pyopencl or numpy."""
