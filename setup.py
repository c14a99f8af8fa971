"""Builds the memory kernels. Everything else about the package is in pyproject.toml."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        # A plain shared library that ctypes loads; it uses no Python API. It is optional so that hopmap
        # installs without a compiler. No -march=native: login and compute nodes differ.
        Extension(
            "hopmap.native._kernels",
            sources=["src/hopmap/native/kernels.c"],
            depends=["src/hopmap/native/streams.h"],
            extra_compile_args=["-O3", "-std=gnu11", "-pthread"],
            extra_link_args=["-pthread"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
