"""The readable statement of every loop. It needs neither Numba nor CuPy."""
