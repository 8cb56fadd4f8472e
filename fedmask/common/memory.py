"""Returning freed heap memory to the operating system."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Unmap the free pages inside glibc's heaps, which `free` alone keeps resident."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
