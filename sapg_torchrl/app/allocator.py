"""A process-wide allocator setting, which the command makes and the library never does."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Have glibc reuse freed memory, where it would return it to the system.

    Each minibatch frees and allocates the same large tensors. By default they are mapped afresh
    every time, and the page faults cost about as much as the arithmetic.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
