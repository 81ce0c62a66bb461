"""Compiling kernels, and loading them into this process."""

from tests.support.processes import run_script


def test_a_kernel_finds_its_constants_in_a_fragmented_address_space():
    """Gaps of one page lie 3 GB apart, which is farther than an instruction's 32-bit offset reaches."""
    run_script("""
        import ctypes, mmap
        import numpy as np
        import primlet as pl

        libc, page, spacing, gaps = ctypes.CDLL(None), mmap.PAGESIZE, 3 << 30, 200
        libc.mmap.restype = ctypes.c_void_p
        libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
        libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t

        def reserve(size):
            return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

        x = np.linspace(-3, 3, 64, dtype=np.float32)
        pl.eltwise(x, "exp")  # so that the compiler and its thread's memory are in place
        start = reserve(spacing * gaps)
        for _ in range(200_000):  # Linux maps from the top down, so this fills the gaps that were there before
            if reserve(page) < start:
                break
        for gap in range(1, gaps):
            libc.munmap(start + gap * spacing, page)
        for name, exact in {"tanh": np.tanh, "logistic": lambda x: 1 / (1 + np.exp(-x))}.items():
            np.testing.assert_allclose(pl.eltwise(x, name, impl="jit"), exact(x.astype(np.float64)), rtol=1e-6)
    """)


def test_no_kernel_calls_svml_even_if_numba_has_switched_it_on():
    """Such a kernel would crash in a process without that library, or through the library's own calling convention."""
    run_script("""
        import llvmlite.binding
        import primlet as pl
        from primlet.engines.cpu.compiler import compile_object
        from primlet.engines.cpu.isa import host_levels
        from primlet.engines.cpu.runtime import CpuRuntime

        llvmlite.binding.set_option("SVML", "-vector-library=SVML")
        for isa in host_levels():
            for dtype, length in ("f32", 1000), ("f64", 1000), ("f32", 5):
                desc = pl.MemoryDesc((length,), dtype)
                pd = pl.EltwiseForward.pd(pl.Engine(CpuRuntime(isa)), desc, desc, "sqrt", impl="jit")
                (plan,) = pd._implementation.plans(aligned=True)
                assert b"svml" not in compile_object(plan.launches[0].kernel, isa), (isa.name, dtype, length)
    """)
