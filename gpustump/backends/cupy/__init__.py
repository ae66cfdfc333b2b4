"""CUDA kernels, compiled and launched through CuPy."""
