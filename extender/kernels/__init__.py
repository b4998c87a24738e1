"""Numba loops over integer arrays.

Explicit signatures compile them at import, so no request waits for the compiler, and `cache=True`
keeps the machine code on disk. Numba notices only changes to a kernel's own file, so a kernel
calls no function from another, and a file that imports a constant must change when that does.
"""
